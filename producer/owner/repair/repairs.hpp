#pragma once

#include <functional>
#include <string>

#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// Recovers the slots of peers that have died or left. The monitor runs it. Not thread-safe.
class Repairs {
 public:
  Repairs(const Layout& layout, FencePassed fence_passed)
      : layout_{layout}, states_{layout}, fence_passed_{std::move(fence_passed)} {}

  /// Recovers every slot whose word names `peer`, which must never move a slot again. Slots that it
  /// handed on behind a fence that has passed stay where they are. Of the rest, a consumer's jobs
  /// are lost, with `cause` as their message, or wait to be retried; a producer's slots are
  /// quarantined; and a subscriber's are released.
  void take_over(PeerIndex peer, Role role, const std::string& cause);
  /// Lets a slot out of quarantine once the peer record that is blamed for it has a new
  /// incarnation, which means that the dead process's kernels have stopped.
  void end_quarantines();
  /// Reports as lost the jobs that wait for a retry.
  void give_up_retries();
  /// Queues a published buffer for a subscription that began after it.
  bool deliver_late(const SlotStates::Resting& buffer, std::size_t subscription);

 private:
  /// Returns true if the slot rests behind a fence that has passed, and so may stay. It then also
  /// finishes the hand-over, so that readers can find the slot.
  bool confirm_passed(const SlotStates& states, std::uint32_t slot, SlotWord word);
  void take_over_deliveries(PeerIndex peer, std::size_t subscription);
  /// Where jobs are delivered in order, leaves a dead producer's job in the queue, marked as lost.
  /// Says whether it did.
  bool lose_in_place(std::uint32_t slot, SlotWord word);
  /// Records that the kernels of this peer's current process may still write to the slot.
  void blame(std::uint32_t slot, PeerIndex peer) const;
  /// Sends a dead consumer's job to be retried, or to its producer as lost.
  void lose(std::uint32_t slot, PeerIndex peer, const std::string& cause);
  [[nodiscard]] static bool seize(const SlotStates& states, std::uint32_t slot, SlotWord seen);
  /// Hands over a slot that the monitor holds, with no fence to wait for.
  void rest(const SlotStates& states, std::uint32_t slot, LaneId lane);

  const Layout& layout_;
  SlotStates states_;
  FencePassed fence_passed_;
  std::uint64_t stamp_ = 0;
};

}  // namespace baton::detail

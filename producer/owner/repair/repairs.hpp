#pragma once

#include <functional>
#include <string>

#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// The moves that the owner makes on dead peers' behalf. Not thread-safe.
class Repairs {
 public:
  Repairs(const Layout& layout, FencePassed fence_passed)
      : layout_{layout}, states_{layout}, fence_passed_{std::move(fence_passed)} {}

  /// Settles every slot that names a peer which will move none again. What it handed on behind a
  /// fence that has passed stays so. A consumer's other jobs are lost, with `cause` as their
  /// message, or wait to be retried; a producer's slots are quarantined; a subscriber's released.
  void take_over(std::uint8_t peer, Role role, const std::string& cause);
  /// Lets slots out of quarantine once their culprit's peer has a new incarnation.
  void end_quarantines();
  /// Reports as lost the jobs that wait for a retry.
  void give_up_retries();
  /// Queues a published buffer for a subscription that began after it.
  bool deliver_late(const SlotStates::Resting& buffer, std::size_t subscription);

 private:
  /// Says whether the word may stay as it is, and if so makes sure that it can be found.
  bool confirm_passed(const SlotStates& states, std::uint32_t slot, SlotWord word);
  void take_over_deliveries(std::uint8_t peer, std::size_t subscription);
  /// Where jobs are delivered in order, leaves a dead producer's job in the queue, marked as lost.
  /// Says whether it did.
  bool lose_in_place(std::uint32_t slot, SlotWord word);
  void blame(std::uint32_t slot, std::uint8_t peer) const;
  void lose(std::uint32_t slot, std::uint8_t peer, const std::string& cause);
  [[nodiscard]] static bool seize(const SlotStates& states, std::uint32_t slot, SlotWord seen);
  void rest(const SlotStates& states, std::uint32_t slot, LaneId lane);

  const Layout& layout_;
  SlotStates states_;
  FencePassed fence_passed_;
  std::uint64_t stamp_ = 0;
};

}  // namespace baton::detail

#pragma once

#include <functional>
#include <vector>

#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// Finds and claims the ready slots of one lane, oldest ticket first, from a private copy of the
/// lane. It scans and sorts while a fence is still pending, so that little is left to do once it
/// passes. It scans again only when it runs short, so the cost of a job does not grow with the
/// backlog. Not thread-safe.
class LaneReader {
 public:
  LaneReader(const SlotStates& states, LaneId lane, FencePassed fence_passed)
      : states_{states}, lane_{lane}, fence_passed_{std::move(fence_passed)} {}

  /// Makes each slot wait for the earlier ones of its producer. It also waits for an earlier slot
  /// of another producer if `has_died(the peer behind that slot's fence)`, so that the loss is
  /// reported in order.
  void keep_order(std::function<bool(PeerIndex)> has_died) { has_died_ = std::move(has_died); }
  /// Makes the next look start afresh.
  void forget();
  /// Says whether a slot is ready, looking for more if fewer than `wanted` are known to be.
  bool look(std::size_t wanted);
  /// Whether the last look saw slots that wait for a fence.
  [[nodiscard]] bool fence_pending() const { return !pending_.empty(); }
  /// Claims up to `most` of the ready slots. Others may have been quicker.
  Slots claim(std::size_t most, SlotWord held);
  [[nodiscard]] std::size_t ready() const { return ready_.size() - next_ready_; }

 private:
  using Entry = SlotStates::Resting;
  /// Neighbours in `pending_` that share a fence.
  struct Group {
    std::size_t size;
    SlotWord word;
    bool passed;
  };

  void scan();
  void promote_passed();
  void hold_back_overtakers();
  void skip_taken();

  SlotStates states_;
  LaneId lane_;
  FencePassed fence_passed_;
  std::function<bool(PeerIndex)> has_died_;
  std::uint64_t changes_seen_ = 0;
  std::vector<Entry> pending_;
  std::vector<Group> groups_;
  std::vector<Entry> ready_;
  std::size_t next_ready_ = 0;
  std::vector<std::uint32_t> claimed_;
};

}  // namespace baton::detail

#pragma once

#include <bit>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "shared/protocol/geometry.hpp"
#include "shared/util/timing.hpp"

namespace baton::detail {

using Slots = std::span<const std::uint32_t>;
using FencePassed = std::function<bool(SlotWord)>;

/// Every move of a slot between states. Wait-free apart from two counters, so a process that stops
/// or dies between any two instructions blocks nobody.
///
/// Each lane has a hint bit for each slot, to find work without reading every word. A bit is set
/// after the slot enters the lane, and cleared only by the slot's holder. So a stale bit is
/// harmless, and one is missing only if the last holder died: `relist` sets it again.
class SlotStates {
 public:
  explicit SlotStates(const Layout& layout);
  /// The words of one subscription of a broadcast. Only `queued` is a lane there.
  SlotStates(const Layout& layout, std::size_t subscription);

  [[nodiscard]] const Layout& layout() const { return *layout_; }
  [[nodiscard]] Lane& lane(LaneId id) const { return layout_->lanes[index_of(id)]; }
  [[nodiscard]] SlotWord word(std::uint32_t slot) const {
    return SlotWord::unpack(words_[slot].load(std::memory_order_acquire));  // [hand-over]
  }
  [[nodiscard]] std::uint64_t ticket(std::uint32_t slot) const {
    return tickets_[slot].load(std::memory_order_relaxed);
  }

  /// The word of a slot that `peer` claims now.
  [[nodiscard]] static SlotWord held_by(PeerIndex peer, LaneId state, Instant now);
  [[nodiscard]] static std::chrono::microseconds held_for(SlotWord word, Instant now);

  /// Takes the slot if it is still as `seen`. The caller must then `unlist` it.
  [[nodiscard]] bool claim(std::uint32_t slot, SlotWord seen, SlotWord held) const;
  /// Clears the hint bits of slots that the caller has claimed from `lane`.
  void unlist(LaneId lane, Slots slots) const;
  /// `claim` and `unlist`, for one slot.
  [[nodiscard]] bool seize(std::uint32_t slot, SlotWord seen, SlotWord held) const;
  /// Puts held slots to rest as `resting`, in this order, and wakes whoever waits for them.
  void hand_over(Slots slots, SlotWord resting) const;
  /// Returns slots to the lane that they were claimed from, each to its old place in the order.
  void put_back(Slots slots, SlotWord resting) const;
  /// Finishes a hand-over that a dead peer may have left half done.
  void relist(LaneId lane, Slots slots) const;
  /// Lists the slots from `first` on as free, when they have just come into use.
  void free_from(std::uint32_t first, SlotWord free = {}) const;
  /// Overwrites a slot's word. It must be in no lane, and nobody else may write it meanwhile.
  void set(std::uint32_t slot, SlotWord word) const { words_[slot].store(word.pack()); }

  /// Calls `visit(slot)` for each slot that may rest in the lane.
  template <class Visit>
  void for_each_listed(LaneId lane, Visit visit) const {
    const std::size_t slots = layout_->slots();
    const auto bits = hints(lane);
    for (std::size_t group = 0; group < bits.size(); ++group) {
      for (std::uint64_t rest = bits[group].load(); rest != 0; rest &= rest - 1) {
        const std::size_t slot = group * 64 + static_cast<std::size_t>(std::countr_zero(rest));
        if (slot < slots) {
          visit(static_cast<std::uint32_t>(slot));
        }
      }
    }
  }
  [[nodiscard]] std::size_t count_listed(LaneId lane) const;

  /// A slot as it was seen in a lane.
  struct Resting {
    std::uint64_t ticket;
    SlotWord word;
    std::uint32_t slot;
  };
  /// The slots that rest in the lane, oldest first.
  [[nodiscard]] std::vector<Resting> resting(LaneId lane) const;

 private:
  [[nodiscard]] std::span<Counter> hints(LaneId lane) const {
    const std::size_t words = layout_->geometry.hint_words;
    return layout_->hints.subspan(index_of(lane) * words, (layout_->slots() + 63) / 64);
  }
  [[nodiscard]] std::size_t index_of(LaneId lane) const;
  [[nodiscard]] EventCount& wakeup_of(LaneId lane) const;
  void free(Slots slots, SlotWord resting) const;
  void enlist(Slots slots, SlotWord resting) const;
  void publish(LaneId id, Slots slots, std::uint64_t end_ticket) const;

  const Layout* layout_;
  std::optional<std::size_t> subscription_;
  std::span<Counter> words_;
  std::span<Counter> tickets_;
};

/// Calls `visit(index)` for each subscription whose bit is set.
template <class Visit>
void for_each_subscription(const Layout& layout, const SubscriptionSet& set, Visit visit) {
  set.for_each(layout.subscriptions_used(), visit);
}

inline void wake_all(const Layout& layout) {
  for (Lane& lane : layout.lanes.first(
           layout.geometry.lanes_for(layout.peers_used(), layout.subscriptions_used()))) {
    lane.wakeup.notify();
    lane.idle_wakeup.notify();
  }
  layout.header.peers_changed.notify();
  layout.header.chunks_changed.notify();
}

/// Whether the job in a slot has outlived a limit such as its expiry; 0 is no limit.
inline bool has_outlived(const SlotRecord& record, const Counter& limit_ns, Instant now) {
  const Timeout limit{limit_ns.load(std::memory_order_relaxed)};
  return limit != Timeout::zero() &&
         time_since(record.submitted_ns.load(std::memory_order_relaxed), now) > limit;
}

}  // namespace baton::detail

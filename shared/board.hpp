#pragma once

#include <bit>
#include <span>

#include "shared/clock.hpp"
#include "shared/layout.hpp"

namespace baton::detail {

using Slots = std::span<const std::uint32_t>;

/// Every move of a slot between states. Wait-free apart from two counters, so a process that stops
/// or dies between any two instructions blocks nobody.
///
/// Each lane has a hint bit for each slot, to find work without reading every word. A bit is set
/// after the slot enters the lane, and cleared only by the slot's holder. So a stale bit is
/// harmless, and one is missing only if the last holder died: `relist` mends that.
class Board {
 public:
  explicit Board(const Layout& layout) : layout_{&layout} {}

  [[nodiscard]] const Layout& layout() const { return *layout_; }
  [[nodiscard]] Lane& lane(SlotState state) const {
    return layout_->lanes[static_cast<std::size_t>(state)];
  }
  [[nodiscard]] SlotWord word(std::uint32_t slot) const {
    return SlotWord::unpack(layout_->words[slot].load(std::memory_order_acquire));  // [hand-over]
  }

  /// The word of a slot that `seat` claims now.
  [[nodiscard]] static SlotWord held_by(std::uint8_t seat, SlotState state, Instant now);
  [[nodiscard]] static std::chrono::microseconds held_for(SlotWord word, Instant now);

  /// Takes the slot if it is still as `seen`. The caller must then `unlist` it.
  [[nodiscard]] bool claim(std::uint32_t slot, SlotWord seen, SlotWord held) const;
  void unlist(SlotState lane, Slots slots) const;
  /// Puts held slots to rest as `resting`, in this order, and wakes whoever waits for them.
  void hand_over(Slots slots, SlotWord resting) const;
  /// Finishes a hand-over that a dead seat may have left half done.
  void relist(SlotState lane, Slots slots) const;
  void free_all() const;

  /// Calls `visit(slot)` for each slot that may rest in the lane.
  template <class Visit>
  void for_each_listed(SlotState lane, Visit visit) const {
    const auto bits = hints(lane);
    for (std::size_t group = 0; group < bits.size(); ++group) {
      for (std::uint64_t rest = bits[group].load(); rest != 0; rest &= rest - 1) {
        const std::size_t slot = group * 64 + static_cast<std::size_t>(std::countr_zero(rest));
        if (slot < layout_->words.size()) {
          visit(static_cast<std::uint32_t>(slot));
        }
      }
    }
  }
  [[nodiscard]] std::size_t count_listed(SlotState lane) const;

 private:
  [[nodiscard]] std::span<Counter> hints(SlotState lane) const {
    const std::size_t words = layout_->geometry.hint_words;
    return layout_->hints.subspan(static_cast<std::size_t>(lane) * words, words);
  }
  void publish(SlotState state, Slots slots, std::uint64_t end_ticket) const;

  const Layout* layout_;
};

}  // namespace baton::detail

#include "shared/board.hpp"

#include <numeric>
#include <vector>

#include "shared/step.hpp"

namespace baton::detail {

namespace {

/// Calls `apply(group, mask)` once for each run of slots whose hints share a word.
template <class Apply>
void for_each_mask(Slots slots, Apply apply) {
  for (std::size_t next = 0; next < slots.size();) {
    const std::uint32_t group = slots[next] / 64;
    std::uint64_t mask = 0;
    for (; next < slots.size() && slots[next] / 64 == group; ++next) {
      mask |= std::uint64_t{1} << slots[next] % 64;
    }
    apply(group, mask);
  }
}

}  // namespace

SlotWord Board::held_by(std::uint8_t seat, SlotState state, Instant now) {
  return {state, seat, no_event, to_nanoseconds(now) / 1000 & SlotWord::stamp_mask};
}

std::chrono::microseconds Board::held_for(SlotWord word, Instant now) {
  const std::uint64_t stamp = held_by(word.seat, word.state, now).stamp;
  return std::chrono::microseconds{
      reached(stamp, word.stamp) ? (stamp - word.stamp) & SlotWord::stamp_mask : 0};
}

bool Board::claim(std::uint32_t slot, SlotWord seen, SlotWord held) const {
  std::uint64_t expected = seen.pack();
  Counter& word = layout_->words[slot];
  step("claim");
  // Looking first keeps the line shared when another consumer was quicker.
  return word.load(std::memory_order_relaxed) == expected &&
         word.compare_exchange_strong(expected, held.pack());  // [hand-over]
}

void Board::unlist(SlotState lane, Slots slots) const {
  for_each_mask(slots, [&](std::uint32_t group, std::uint64_t mask) {
    step("unlist");
    hints(lane)[group].fetch_and(~mask);
  });
}

void Board::hand_over(Slots slots, SlotWord resting) const {
  step("hand_over.ticket");
  std::uint64_t ticket = lane(resting.state).next_ticket.fetch_add(slots.size());
  const std::uint64_t packed = resting.pack();
  for (const std::uint32_t slot : slots) {
    layout_->marks[slot].ticket.store(ticket++, std::memory_order_relaxed);
    step("hand_over.word");
    // [hand-over] The marks, the record and host data become visible to the next claim.
    layout_->words[slot].store(packed, std::memory_order_release);
  }
  publish(resting.state, slots, ticket);
}

void Board::relist(SlotState lane, Slots slots) const {
  publish(lane, slots, this->lane(lane).next_ticket.load());
}

void Board::publish(SlotState state, Slots slots, std::uint64_t end_ticket) const {
  for_each_mask(slots, [&](std::uint32_t group, std::uint64_t mask) {
    step("hand_over.hint");
    hints(state)[group].fetch_or(mask);
  });
  Lane& target = lane(state);
  step("hand_over.publish");
  std::uint64_t published = target.published.load();
  while (published < end_ticket && !target.published.compare_exchange_weak(published, end_ticket)) {
  }
  step("hand_over.announce");
  target.changes.fetch_add(1);
  (state == SlotState::queued ? target.bell : layout_->header.producer_bell).ring();
}

void Board::free_all() const {
  std::vector<std::uint32_t> all(layout_->words.size());
  std::iota(all.begin(), all.end(), 0);
  hand_over(all, {SlotState::free, owner_seat, no_event, 0});
}

std::size_t Board::count_listed(SlotState lane) const {
  std::size_t count = 0;
  for (const Counter& bits : hints(lane)) {
    count += static_cast<std::size_t>(std::popcount(bits.load()));
  }
  return count;
}

}  // namespace baton::detail

#include "shared/protocol/slot_states.hpp"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

#include "shared/protocol/keeps.hpp"
#include "shared/util/step.hpp"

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

SlotStates::SlotStates(const Layout& layout)
    : layout_{&layout},
      words_{layout.words.first(layout.most_slots())},
      tickets_{layout.tickets.first(layout.most_slots())} {}

SlotStates::SlotStates(const Layout& layout, std::size_t subscription)
    : layout_{&layout},
      subscription_{subscription},
      words_{layout.words.subspan((1 + subscription) * layout.most_slots(), layout.most_slots())},
      tickets_{
          layout.tickets.subspan((1 + subscription) * layout.most_slots(), layout.most_slots())} {}

std::size_t SlotStates::index_of(LaneId lane) const {
  const Geometry& sizes = layout_->geometry;
  if (subscription_) {
    return sizes.lanes_for(1, *subscription_);
  }
  constexpr auto first_stage = static_cast<std::size_t>(SlotState::queued);
  if (lane.state < SlotState::queued) {
    return static_cast<std::size_t>(lane.state);
  }
  // An address may come from a damaged word, and must not lead out of the segment.
  if (lane.state == SlotState::queued) {
    return first_stage + std::min<std::size_t>(lane.address, sizes.config.stages - 1);
  }
  return first_stage + sizes.config.stages + (lane.state == SlotState::done ? 0 : 1) +
         2 * std::min<std::size_t>(lane.address, sizes.collectors - 1);
}

EventCount& SlotStates::wakeup_of(LaneId lane) const {
  if (lane.state == SlotState::queued) {
    return this->lane(lane).wakeup;
  }
  // A producer waits either for its results, or for anything that leads to a free slot.
  const bool is_result = layout_->config().results != 0 && lane.state >= SlotState::done;
  return SlotStates{*layout_}
      .lane(is_result ? LaneId{SlotState::done, lane.address} : LaneId{})
      .wakeup;
}

SlotWord SlotStates::held_by(PeerIndex peer, LaneId state, Instant now) {
  return {state.state, state.address, peer, no_event,
          to_nanoseconds(now) / 1'000'000 & SlotWord::stamp_mask};
}

std::chrono::microseconds SlotStates::held_for(SlotWord word, Instant now) {
  const std::uint64_t stamp = held_by(word.peer, word.lane(), now).stamp;
  return std::chrono::milliseconds{
      reached(stamp, word.stamp) ? (stamp - word.stamp) & SlotWord::stamp_mask : 0};
}

bool SlotStates::claim(std::uint32_t slot, SlotWord seen, SlotWord held) const {
  std::uint64_t expected = seen.pack();
  Counter& word = words_[slot];
  step("claim");
  // Load before the compare-and-swap: if another consumer was quicker, the cache line stays shared.
  return word.load(std::memory_order_relaxed) == expected &&
         word.compare_exchange_strong(expected, held.pack());  // [hand-over]
}

void SlotStates::unlist(LaneId lane, Slots slots) const {
  for_each_mask(slots, [&](std::uint32_t group, std::uint64_t mask) {
    step("unlist");
    hints(lane)[group].fetch_and(~mask);
  });
}

bool SlotStates::seize(std::uint32_t slot, SlotWord seen, SlotWord held) const {
  if (!claim(slot, seen, held)) {
    return false;
  }
  if (subscription_ ? seen.state == SlotState::queued : is_resting(seen.state)) {
    unlist(seen.lane(), {&slot, 1});
  }
  return true;
}

void SlotStates::hand_over(Slots slots, SlotWord resting) const {
  if (subscription_ && resting.state != SlotState::queued) {
    for (const std::uint32_t slot : slots) {
      step("hand_over.word");
      words_[slot].store(resting.pack(), std::memory_order_release);
    }
    wakeup_of(resting.lane()).notify();
    return;
  }
  resting.state == SlotState::free ? free(slots, resting) : enlist(slots, resting);
}

void SlotStates::free(Slots slots, SlotWord resting) const {
  const auto is_kept = [&](std::uint32_t slot) { return has_keeps(*layout_, slot); };
  std::vector<std::uint32_t> sorted;
  if (layout_->header.has_keeps.load() != 0 && std::ranges::any_of(slots, is_kept)) {
    sorted.assign(slots.begin(), slots.end());
    const Slots kept = std::ranges::stable_partition(sorted, std::not_fn(is_kept));
    for (const std::uint32_t slot : kept) {
      // Mark it, so that it is not mistaken for a broadcast buffer, which also rests as published.
      layout_->marks[slot].outcome.store(Outcome::failed);
    }
    enlist(kept, resting.in({SlotState::published}));
    slots = Slots{sorted}.first(sorted.size() - kept.size());
  }
  enlist(slots, resting);
}

void SlotStates::enlist(Slots slots, SlotWord resting) const {
  step("hand_over.ticket");
  std::uint64_t ticket = lane(resting.lane()).next_ticket.fetch_add(slots.size());
  const std::uint64_t packed = resting.pack();
  for (const std::uint32_t slot : slots) {
    tickets_[slot].store(ticket++, std::memory_order_relaxed);
    step("hand_over.word");
    // [hand-over] The ticket, marks, record and host data become visible to the next claim.
    words_[slot].store(packed, std::memory_order_release);
  }
  publish(resting.lane(), slots, ticket);
}

void SlotStates::put_back(Slots slots, SlotWord resting) const {
  for (const std::uint32_t slot : slots) {
    step("hand_over.word");
    words_[slot].store(resting.pack(), std::memory_order_release);
  }
  relist(resting.lane(), slots);
}

void SlotStates::relist(LaneId lane, Slots slots) const {
  publish(lane, slots, this->lane(lane).next_ticket.load());
}

void SlotStates::publish(LaneId id, Slots slots, std::uint64_t end_ticket) const {
  for_each_mask(slots, [&](std::uint32_t group, std::uint64_t mask) {
    step("hand_over.hint");
    hints(id)[group].fetch_or(mask);
  });
  Lane& target = lane(id);
  step("hand_over.publish");
  raise_to(target.published, end_ticket);
  step("hand_over.announce");
  target.changes.fetch_add(1);
  wakeup_of(id).notify();
}

void SlotStates::free_from(std::uint32_t first, SlotWord free) const {
  std::vector<std::uint32_t> all(layout_->slots() - first);
  std::iota(all.begin(), all.end(), first);
  hand_over(all, free);
}

std::vector<SlotStates::Resting> SlotStates::resting(LaneId lane) const {
  std::vector<Resting> found;
  for_each_listed(lane, [&](std::uint32_t slot) {
    if (const SlotWord seen = word(slot); seen.lane() == lane) {
      found.push_back({ticket(slot), seen, slot});
    }
  });
  std::ranges::sort(found, {}, &Resting::ticket);
  return found;
}

std::size_t SlotStates::count_listed(LaneId lane) const {
  std::size_t count = 0;
  for (const Counter& bits : hints(lane)) {
    count += static_cast<std::size_t>(std::popcount(bits.load()));
  }
  return count;
}

}  // namespace baton::detail

#include "producer/share.hpp"

#include "producer/accounts.hpp"

namespace baton::detail {

std::size_t Share::size() const {
  const Rules& rules = layout_.rules();
  if (rules.slots_per_producer != 0) {
    return rules.slots_per_producer;
  }
  const std::size_t sharers = std::min<std::size_t>(
      std::max(layout_.header.producers.load(), 1U) + 1UL, rules.max_producers);
  return std::max<std::size_t>(rules.slots / sharers, 1);
}

std::size_t Share::allowance(std::size_t wanted, Instant now) {
  const std::size_t before = used_;
  while (!covers(wanted) && !uses_.empty() && retire(uses_.front())) {
    uses_.pop_front();
  }
  if (!covers(wanted) && (used_ == before || !covers(1)) && budget_.allows(uses_.size(), now)) {
    std::erase_if(uses_, [this](const Use& use) { return retire(use); });
  }
  return size() - std::min(used_, size());
}

std::size_t Share::room_in_queue(std::size_t wanted) const {
  const std::size_t most = layout_.rules().max_queued;
  if (most == 0 || seat_.board().count_listed({SlotState::queued}) + wanted <= most) {
    return wanted;
  }
  // Hints may be stale, so only the words can say that there is no room.
  std::size_t queued = 0;
  seat_.board().for_each_listed({SlotState::queued}, [&](std::uint32_t slot) {
    queued += seat_.board().word(slot).lane() == LaneId{SlotState::queued} ? 1 : 0;
  });
  return most - std::min(queued, most);
}

void Share::note_acquired(Slots slots) {
  // The whole pool needs no counting, and stays the share for good.
  for (const std::uint32_t slot : size() == layout_.slots() ? Slots{} : slots) {
    used_ +=
        layout_.span_of(slot) - std::size_t{std::exchange(spans_[slot], layout_.span_of(slot))};
    uses_.push_back({slot, ++turns_[slot]});
  }
  if (uses_.size() > 2 * turns_.size()) {
    std::erase_if(uses_, [this](const Use& use) { return retire(use); });
  }
}

bool Share::retire(const Use& use) {
  if (use.turn != turns_[use.slot]) {
    return true;
  }
  if (is_in_use(use.slot)) {
    return false;
  }
  used_ -= std::exchange(spans_[use.slot], 0);
  return true;
}

bool Share::is_in_use(std::uint32_t slot) const {
  const SlotWord word = seat_.board().word(slot);
  switch (word.state) {
    case SlotState::free:
    case SlotState::quarantined:
    case SlotState::tail:
      return false;
    case SlotState::writing:
    case SlotState::reading:
      return word.seat == seat_.index();
    default:
      // A buffer that is only retained, or kept for a `latest` subscriber, is no longer its affair.
      return layout_.marks[slot].origin.load(std::memory_order_relaxed) == seat_.index() &&
             (word.state != SlotState::published || is_unfinished(seat_, slot));
  }
}

}  // namespace baton::detail

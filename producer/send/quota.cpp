#include "producer/send/quota.hpp"

#include "producer/jobs/accounting.hpp"

namespace baton::detail {

std::size_t Quota::size() const {
  const ChannelConfig& config = layout_.config();
  if (config.slots_per_producer != 0) {
    return config.slots_per_producer;
  }
  const std::size_t sharers = std::min<std::size_t>(
      std::max(layout_.header.producers.load(), 1U) + 1UL, config.max_producers);
  return std::max<std::size_t>(config.slots / sharers, 1);
}

std::size_t Quota::allowance(std::size_t wanted, Instant now) {
  const std::size_t before = used_;
  while (!covers(wanted) && !uses_.empty() && retire(uses_.front())) {
    uses_.pop_front();
  }
  if (!covers(wanted) && (used_ == before || !covers(1)) && budget_.allows(uses_.size(), now)) {
    std::erase_if(uses_, [this](const Use& use) { return retire(use); });
  }
  return size() - std::min(used_, size());
}

std::size_t Quota::room_in_queue(std::size_t wanted) {
  const std::size_t most = layout_.config().max_queued;
  if (most == 0) {
    return wanted;
  }
  // Read `admitted` before counting. A slot is claimed before it is admitted, so the count includes
  // every slot admitted up to this value, and later admissions use up the room that is found.
  const std::uint64_t admitted = layout_.header.admitted.load();
  if (admitted + wanted > admit_up_to_) {
    std::size_t count = 0;
    for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
      const LaneId lane = peer_.states().word(slot).lane();
      count += lane == LaneId{SlotState::queued} || lane.state == SlotState::writing ? 1 : 0;
    }
    admit_up_to_ = admitted + most - std::min(count, most);
  }
  return std::min<std::size_t>(wanted, admit_up_to_ - admitted);
}

bool Quota::admit(std::size_t count) {
  if (layout_.config().max_queued == 0) {
    return true;
  }
  Counter& counter = layout_.header.admitted;
  std::uint64_t admitted = counter.load();
  while (admitted + count <= admit_up_to_) {
    if (counter.compare_exchange_weak(admitted, admitted + count)) {
      return true;
    }
  }
  return false;
}

bool Quota::is_blocked_by_own_slots() const {
  bool writing = false;
  for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
    const SlotWord word = peer_.states().word(slot);
    if (word.lane() == LaneId{SlotState::queued}) {
      return false;
    }
    writing = writing || (word.state == SlotState::writing && word.peer == peer_.index());
  }
  return writing;
}

void Quota::note_acquired(Slots slots) {
  // A share that is the whole pool never shrinks, so its slots need not be counted.
  for (const std::uint32_t slot : size() == layout_.most_slots() ? Slots{} : slots) {
    used_ += std::exchange(counted_[slot], true) ? 0 : 1;
    uses_.push_back({slot, ++turns_[slot]});
  }
  if (uses_.size() > 2 * std::size_t{layout_.slots()}) {
    std::erase_if(uses_, [this](const Use& use) { return retire(use); });
  }
}

bool Quota::retire(const Use& use) {
  if (use.turn != turns_[use.slot]) {
    return true;
  }
  if (is_in_use(use.slot)) {
    return false;
  }
  used_ -= std::exchange(counted_[use.slot], false) ? 1 : 0;
  return true;
}

bool Quota::is_in_use(std::uint32_t slot) const {
  const SlotWord word = peer_.states().word(slot);
  switch (word.state) {
    case SlotState::free:
    case SlotState::quarantined:
      return false;
    case SlotState::writing:
    case SlotState::reading:
      return word.peer == peer_.index();
    default:
      // A buffer that is only retained, or waits for a `latest` subscriber, no longer counts.
      return layout_.marks[slot].origin.load(std::memory_order_relaxed) == peer_.index() &&
             (word.state != SlotState::published || peer_.routing().is_unfinished(slot));
  }
}

}  // namespace baton::detail

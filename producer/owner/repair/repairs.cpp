#include "producer/owner/repair/repairs.hpp"

#include <numeric>

#include "shared/protocol/chunks.hpp"

namespace baton::detail {

namespace {

/// Every slot, oldest ticket first. A broken hand-over is finished in this order, so that no reader
/// sees a later job before an earlier one.
std::vector<std::uint32_t> slots_by_ticket(const SlotStates& states) {
  std::vector<std::uint32_t> slots(states.layout().slots());
  std::iota(slots.begin(), slots.end(), 0);
  // Copied, as live peers change the tickets of their own slots meanwhile.
  std::vector<std::uint64_t> tickets(slots.size());
  std::ranges::transform(slots, tickets.begin(),
                         [&](std::uint32_t slot) { return states.ticket(slot); });
  std::ranges::sort(slots, {}, [&](std::uint32_t slot) { return tickets[slot]; });
  return slots;
}

}  // namespace

void Repairs::take_over(PeerIndex peer, Role role, const std::string& cause) {
  for (std::size_t subscription = 0; subscription < layout_.subscriptions_used(); ++subscription) {
    take_over_deliveries(peer, subscription);
  }
  for (const std::uint32_t slot : slots_by_ticket(states_)) {
    // If the claim fails, another peer has moved the slot. Look again: a job that was only
    // cancelled still rests behind the dead peer's fence.
    SlotWord word = states_.word(slot);
    bool seized = false;
    while (word.peer == peer && !confirm_passed(states_, slot, word) &&
           !(role == Role::producer && lose_in_place(slot, word)) &&
           !(seized = seize(states_, slot, word))) {
      word = states_.word(slot);
    }
    if (!seized) {
      continue;
    }
    if (role == Role::consumer) {
      lose(slot, peer, cause);
      continue;
    }
    if (is_resting(word.state) && word.state != SlotState::free) {
      layout_.header.ended[static_cast<std::size_t>(Outcome::lost)].fetch_add(1);
    }
    // The producer may have died while freeing a lost job. Then keep the blame on that job's
    // consumer, whose kernel can outlast the producer's.
    const SlotRecord& record = layout_.records[slot];
    const bool blamed = word.state == SlotState::reading &&
                        layout_.marks[slot].outcome.load() == Outcome::lost &&
                        record.culprit_peer < layout_.peers_used();
    if (!blamed) {
      blame(slot, peer);
    }
    rest(states_, slot, {SlotState::quarantined});
  }
}

bool Repairs::confirm_passed(const SlotStates& states, std::uint32_t slot, SlotWord word) {
  if (!is_resting(word.state) || !fence_passed_(word)) {
    return false;
  }
  // The dead peer's events are about to be retired, so publish for it that the fence has passed.
  if (word.event < events_per_peer) {
    Counter& passed = layout_.peers[word.peer].events[word.event].passed;
    passed.store(reached(passed.load(), word.stamp) ? passed.load() : word.stamp);
  }
  states.relist(word.lane(), {&slot, 1});
  return true;
}

void Repairs::take_over_deliveries(PeerIndex peer, std::size_t subscription) {
  const SlotStates states{layout_, subscription};
  for (const std::uint32_t slot : slots_by_ticket(states)) {
    const SlotWord word = states.word(slot);
    if (word.peer != peer || word.state == SlotState::free ||
        (word.state == SlotState::queued && confirm_passed(states, slot, word))) {
      continue;
    }
    // A subscriber's kernels write nothing, so no quarantine is needed. A `done` word is changed by
    // compare-and-swap, since a publisher may overwrite it at any moment.
    if (word.state == SlotState::done) {
      static_cast<void>(
          states.claim(slot, word, {SlotState::free, 0, monitor_index, no_event, ++stamp_}));
    } else if (seize(states, slot, word)) {
      states.unlist({SlotState::queued}, {&slot, 1});
      layout_.subscriptions[subscription].missed.fetch_add(1);
      rest(states, slot, {SlotState::free});
    }
  }
}

bool Repairs::lose_in_place(std::uint32_t slot, SlotWord word) {
  // While the job is being marked as lost, it stays in the queue behind a fence that never passes,
  // so that later jobs cannot overtake it.
  const SlotWord blocked{SlotState::queued, 0, monitor_index, events_per_peer, ++stamp_};
  if (!layout_.delivers_in_order() || word.state != SlotState::queued ||
      !states_.claim(slot, word, blocked)) {
    return false;
  }
  blame(slot, word.peer);
  layout_.marks[slot].outcome.store(Outcome::lost);
  layout_.header.ended[static_cast<std::size_t>(Outcome::lost)].fetch_add(1);
  states_.put_back({&slot, 1}, {SlotState::queued, 0, monitor_index, no_event, ++stamp_});
  return true;
}

void Repairs::blame(std::uint32_t slot, PeerIndex peer) const {
  layout_.records[slot].culprit_peer = peer;
  layout_.records[slot].culprit_incarnation = layout_.peers[peer].incarnation.load();
}

void Repairs::lose(std::uint32_t slot, PeerIndex peer, const std::string& cause) {
  SlotRecord& record = layout_.records[slot];
  record.retry_stage = static_cast<std::uint8_t>(layout_.peers[peer].lane_index.load());
  // The consumer may have died between claiming the slot and clearing its hint bit.
  states_.unlist({SlotState::queued, record.retry_stage}, {&slot, 1});
  if (layout_.marks[slot].outcome.load() == Outcome::lost) {
    // The job was already lost with its producer, so the blame stays on the producer's kernels.
    rest(states_, slot, {SlotState::quarantined});
    return;
  }
  blame(slot, peer);
  store_text(record.message, cause);
  layout_.marks[slot].consumer_pid.store(
      static_cast<std::int32_t>(layout_.peers[peer].process.pid));
  layout_.marks[slot].outcome.store(Outcome::lost);
  rest(states_, slot,
       record.retries_used < record.retries_allowed
           ? LaneId{SlotState::retrying}
           : LaneId{SlotState::lost, layout_.collector_of(slot)});
}

void Repairs::end_quarantines() {
  for (const SlotState state : {SlotState::quarantined, SlotState::retrying}) {
    for (const auto& [ticket, word, slot] : states_.resting({state})) {
      SlotRecord& record = layout_.records[slot];
      const bool unsafe =
          record.culprit_peer < layout_.peers_used() &&
          layout_.peers[record.culprit_peer].incarnation.load() == record.culprit_incarnation;
      layout_.header.lifting.store(1);
      // Memory in chunks is retired at once, so only a slot of a pool has to wait. So does a retry,
      // which needs that memory.
      const bool retires = unsafe && state == SlotState::quarantined;
      if (retires) {
        Extents{layout_, slot}.for_each_place(
            [this](std::uint64_t place) { Chunks{layout_}.taint(Place::unpack(place).chunk); });
      }
      if ((unsafe && (!retires || layout_.geometry.has_pool())) || !seize(states_, slot, word)) {
        continue;
      }
      if (state == SlotState::retrying) {
        ++record.retries_used;
        layout_.marks[slot].outcome.store(Outcome::done);
        layout_.header.retried.fetch_add(1);
        rest(states_, slot, {SlotState::queued, record.retry_stage});
      } else if (!layout_.readers[slot].all.empty()) {
        // Its publisher may have died after giving it to some subscriptions, which may still read
        // it.
        layout_.marks[slot].outcome.store(Outcome::failed);
        rest(states_, slot, {SlotState::published});
      } else {
        rest(states_, slot, {SlotState::free});
      }
    }
  }
  if (layout_.header.lifting.load() != 0) {
    layout_.header.lifting.store(0);
  }
}

void Repairs::give_up_retries() {
  for (const auto& [ticket, word, slot] : states_.resting({SlotState::retrying})) {
    if (seize(states_, slot, word)) {
      rest(states_, slot, {SlotState::lost, layout_.collector_of(slot)});
    }
  }
}

bool Repairs::deliver_late(const SlotStates::Resting& buffer, std::size_t subscription) {
  if (!seize(states_, buffer.slot, buffer.word)) {
    return false;
  }
  const SlotStates deliveries{layout_, subscription};
  const SlotWord word = deliveries.word(buffer.slot);
  if (word.state == SlotState::free || (word.state == SlotState::done && fence_passed_(word))) {
    layout_.readers[buffer.slot].all.add(subscription);
    layout_.readers[buffer.slot].late.add(subscription);
    rest(deliveries, buffer.slot, {SlotState::queued});
  }
  rest(states_, buffer.slot, {SlotState::published});
  return true;
}

bool Repairs::seize(const SlotStates& states, std::uint32_t slot, SlotWord seen) {
  return states.seize(slot, seen,
                      SlotStates::held_by(monitor_index, {SlotState::repairing}, Clock::now()));
}

void Repairs::rest(const SlotStates& states, std::uint32_t slot, LaneId lane) {
  states.hand_over({&slot, 1},
                   SlotWord{SlotState::free, 0, monitor_index, no_event, ++stamp_}.in(lane));
}

}  // namespace baton::detail

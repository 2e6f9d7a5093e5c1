#include "producer/repairs.hpp"

#include <algorithm>

namespace baton::detail {

void Repairs::take_over(std::uint8_t seat, const std::string& cause) {
  const Layout& layout = board_.layout();
  std::vector<std::uint32_t> finished;
  for (std::uint32_t slot = 0; slot < layout.words.size(); ++slot) {
    const SlotWord word = board_.word(slot);
    if (word.seat != seat) {
      continue;
    }
    if (word.state == SlotState::done && fence_passed_(word)) {
      // Its events are about to be retired, so vouch for the fence in the seat's stead.
      if (word.event < events_per_seat) {
        Counter& passed = layout.seats[seat].events[word.event].passed;
        passed.store(reached(passed.load(), word.stamp) ? passed.load() : word.stamp);
      }
      finished.push_back(slot);
    } else if (seize(slot, word)) {
      lose(slot, seat, cause);
    }
  }
  board_.relist(SlotState::done, finished);
}

void Repairs::lose(std::uint32_t slot, std::uint8_t seat, const std::string& cause) {
  const Layout& layout = board_.layout();
  // It may have died between its claim and clearing the hint.
  board_.unlist(SlotState::queued, {&slot, 1});
  SlotRecord& record = layout.records[slot];
  record.culprit_seat = seat;
  record.culprit_incarnation = layout.seats[seat].incarnation.load();
  store_text(record.message, cause);
  layout.marks[slot].consumer_pid.store(static_cast<std::int32_t>(layout.seats[seat].process.pid));
  rest(slot, record.retries_used < record.retries_allowed ? SlotState::retrying : SlotState::lost);
}

void Repairs::end_quarantines() {
  const Layout& layout = board_.layout();
  for (const SlotState lane : {SlotState::quarantined, SlotState::retrying}) {
    for (const auto& [slot, word] : resting(lane)) {
      SlotRecord& record = layout.records[slot];
      const bool unsafe =
          record.culprit_seat < layout.seats.size() &&
          layout.seats[record.culprit_seat].incarnation.load() == record.culprit_incarnation;
      if (unsafe || !seize(slot, word)) {
        continue;
      }
      if (lane == SlotState::retrying) {
        ++record.retries_used;
        layout.marks[slot].outcome.store(Outcome::done);
        layout.header.retried.fetch_add(1);
      }
      rest(slot, lane == SlotState::retrying ? SlotState::queued : SlotState::free);
    }
  }
}

std::size_t Repairs::cancel_queued() {
  for (const auto& [slot, word] : resting(SlotState::retrying)) {
    if (seize(slot, word)) {
      rest(slot, SlotState::lost);
    }
  }
  std::size_t cancelled = 0;
  for (const auto& [slot, word] : resting(SlotState::queued)) {
    if (seize(slot, word)) {
      board_.layout().marks[slot].outcome.store(Outcome::cancelled);
      board_.layout().marks[slot].consumer_pid.store(0);
      // The producer's own work on the slot may still run, so its fence stays.
      board_.hand_over({&slot, 1}, word.in(SlotState::done));
      ++cancelled;
    }
  }
  return cancelled;
}

bool Repairs::seize(std::uint32_t slot, SlotWord seen) const {
  if (!board_.claim(slot, seen, Board::held_by(warden_seat, SlotState::repairing, Clock::now()))) {
    return false;
  }
  if (seen.state < SlotState::writing) {
    board_.unlist(seen.state, {&slot, 1});
  }
  return true;
}

void Repairs::rest(std::uint32_t slot, SlotState lane) {
  board_.hand_over({&slot, 1}, {lane, warden_seat, no_event, ++stamp_});
}

std::vector<std::pair<std::uint32_t, SlotWord>> Repairs::resting(SlotState lane) const {
  std::vector<std::pair<std::uint64_t, std::uint32_t>> listed;
  board_.for_each_listed(lane, [&](std::uint32_t slot) {
    listed.emplace_back(board_.layout().marks[slot].ticket.load(), slot);
  });
  std::ranges::sort(listed);
  std::vector<std::pair<std::uint32_t, SlotWord>> found;
  for (const auto& [ticket, slot] : listed) {
    if (const SlotWord word = board_.word(slot); word.state == lane) {
      found.emplace_back(slot, word);
    }
  }
  return found;
}

}  // namespace baton::detail

#include "producer/ledger.hpp"

#include <algorithm>

namespace baton::detail {

namespace {
constexpr auto relaxed = std::memory_order_relaxed;
}

Ledger::Ledger(std::shared_ptr<Seat> seat)
    : seat_{std::move(seat)},
      layout_{seat_->layout()},
      done_{seat_->reader(SlotState::done)},
      lost_{seat_->reader(SlotState::lost)},
      reported_(layout_.words.size()) {}

void Ledger::note_submitted(Slots slots) {
  const std::uint64_t now = to_nanoseconds(Clock::now());
  for (const std::uint32_t slot : slots) {
    SlotRecord& record = layout_.records[slot];
    record.submitted_ns.store(now, relaxed);
    record.retries_used = 0;
    layout_.marks[slot].outcome.store(Outcome::done, relaxed);
    if (record.deadline_ns.load(relaxed) != 0) {
      has_deadlines_.store(true, relaxed);
    }
  }
  outstanding_.fetch_add(slots.size());
  layout_.header.submitted.fetch_add(slots.size(), relaxed);
}

Hold Ledger::take_ended(std::size_t most, Stream stream, Instant now) {
  Hold hold;
  {
    const std::lock_guard lock{mutex_};
    if (lost_.look(most)) {
      hold = seat_->claim(lost_, most, HoldKind::lost_result, stream, now);
    } else if (done_.look(most)) {
      hold = seat_->claim(done_, most, HoldKind::result, stream, now);
    }
    fence_pending_.store(done_.fence_pending(), relaxed);
  }
  if (hold.seat() != nullptr) {
    count(hold, now);
  }
  return hold;
}

void Ledger::count(const Hold& hold, Instant now) {
  const Slots slots = hold.slots();
  const auto key_of = [&](std::size_t position) {
    return std::pair{ResultView{hold.address(position)}.outcome(),
                     layout_.records[slots[position]].submitted_ns.load(relaxed)};
  };
  // Jobs that were submitted together and ended alike are counted at once.
  for (std::size_t first = 0, end = 0; first < slots.size(); first = end) {
    const auto key = key_of(first);
    while (++end < slots.size() && key_of(end) == key) {
    }
    layout_.header.ended[static_cast<std::size_t>(key.first)].fetch_add(end - first, relaxed);
    if (key.first == Outcome::done) {
      layout_.header.latency.add(time_since(key.second, now), end - first);
    }
  }
  outstanding_.fetch_sub(slots.size());
}

void Ledger::discard_ended(Instant now) {
  for (std::size_t budget = layout_.words.size(); budget > 0;) {
    Hold hold = take_ended(budget, nullptr, now);
    if (hold.seat() == nullptr) {
      return;
    }
    budget -= hold.slots().size();
    const bool lost = hold.kind() == HoldKind::lost_result;
    seat_->hand_over(hold, lost ? SlotState::quarantined : SlotState::free, Streams{});
  }
}

bool Ledger::is_unfinished(SlotWord word) const {
  return word.state == SlotState::queued || word.state == SlotState::working ||
         word.state == SlotState::retrying || word.state == SlotState::repairing ||
         (word.state == SlotState::done && !seat_->fences().passed(word));
}

bool Ledger::has_unfinished() const {
  return outstanding() != 0 && std::ranges::any_of(layout_.words, [this](const Counter& word) {
           return is_unfinished(SlotWord::unpack(word.load()));
         });
}

bool Ledger::is_overdue(std::uint32_t slot, Instant now) const {
  const SlotWord word = seat_->board().word(slot);
  const SlotRecord& record = layout_.records[slot];
  const Timeout deadline{record.deadline_ns.load(relaxed)};
  return word.state != SlotState::repairing && deadline != Timeout::zero() &&
         time_since(record.submitted_ns.load(relaxed), now) > deadline && is_unfinished(word);
}

std::vector<OverdueJob> Ledger::overdue(Instant now) const {
  std::vector<OverdueJob> jobs;
  for (std::uint32_t slot = 0; slot < layout_.words.size(); ++slot) {
    if (is_overdue(slot, now)) {
      const std::size_t holder = seat_->board().word(slot).seat;
      const bool taken = holder != owner_seat && holder < layout_.seats.size();
      const SlotRecord& record = layout_.records[slot];
      jobs.push_back({record.tag.load(relaxed),
                      taken ? static_cast<int>(layout_.seats[holder].process.pid) : 0,
                      time_since(record.submitted_ns.load(relaxed), now)});
    }
  }
  return jobs;
}

void Ledger::watch_deadlines(Instant now) {
  if (!has_deadlines_.load(relaxed)) {
    return;
  }
  std::size_t fresh = 0;
  for (std::uint32_t slot = 0; slot < layout_.words.size(); ++slot) {
    const std::uint64_t submitted = layout_.records[slot].submitted_ns.load(relaxed);
    if (reported_[slot] != submitted && is_overdue(slot, now)) {
      reported_[slot] = submitted;
      ++fresh;
    }
  }
  if (fresh != 0) {
    layout_.header.overdue.fetch_add(fresh);
    overdue_news_.store(true);
    layout_.header.producer_bell.ring();
  }
}

}  // namespace baton::detail

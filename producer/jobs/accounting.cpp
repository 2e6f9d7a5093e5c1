#include "producer/jobs/accounting.hpp"

namespace baton::detail {

namespace {

constexpr auto relaxed = std::memory_order_relaxed;

bool is_pending(Seat& seat, SlotWord word) {
  return word.state == SlotState::queued || word.state == SlotState::working ||
         word.state == SlotState::retrying || word.state == SlotState::repairing ||
         (word.state == SlotState::done && !seat.passed(word));
}

}  // namespace

std::uint64_t count_submitted(const Seat& seat, Slots slots) {
  const Layout& layout = seat.layout();
  const std::uint64_t now = to_nanoseconds(Clock::now());
  std::uint64_t sequence = layout.header.submitted.fetch_add(slots.size());
  for (const std::uint32_t slot : slots) {
    SlotRecord& record = layout.records[slot];
    record.sequence.store(sequence++, relaxed);
    record.submitted_ns.store(now, relaxed);
    record.retries_used.store(0, relaxed);
    record.reply_size = 0;
    SlotMarks& marks = layout.marks[slot];
    marks.outcome.store(Outcome::done, relaxed);
    marks.origin.store(seat.index(), relaxed);
    marks.consumer_pid.store(0, relaxed);
  }
  seat.record().jobs.fetch_add(slots.size(), relaxed);
  return sequence - slots.size();
}

void count_ended(const Layout& layout, Slots slots, Instant now) {
  const auto key_of = [&](std::size_t position) {
    return std::pair{
        std::min(layout.marks[slots[position]].outcome.load(relaxed), Outcome::cancelled),
        layout.records[slots[position]].submitted_ns.load(relaxed)};
  };
  // Jobs that were submitted together and ended alike are counted at once.
  for (std::size_t first = 0, end = 0; first < slots.size(); first = end) {
    const auto key = key_of(first);
    while (++end < slots.size() && key_of(end) == key) {
    }
    layout.header.ended[static_cast<std::size_t>(key.first)].fetch_add(end - first, relaxed);
    if (key.first == Outcome::done) {
      layout.header.latency.add(time_since(key.second, now), end - first);
    }
  }
}

bool is_unfinished(Seat& seat, std::uint32_t slot) {
  const Layout& layout = seat.layout();
  const SlotWord word = seat.board().word(slot);
  bool unfinished = is_pending(seat, word);
  if (word.state == SlotState::published && layout.rules().broadcast != 0) {
    // Until its fence has passed, it would be lost with its publisher.
    unfinished = !seat.passed(word);
    for_each_subscription(layout, layout.marks[slot].readers.load(), [&](std::size_t index) {
      unfinished = unfinished || (layout.subscriptions[index].latest.load() == 0 &&
                                  is_pending(seat, Board{layout, index}.word(slot)));
    });
  }
  return unfinished;
}

bool has_unfinished(Seat& seat, std::optional<std::uint8_t> origin) {
  for (std::uint32_t slot = 0; slot < seat.layout().slots(); ++slot) {
    if ((!origin || seat.layout().marks[slot].origin.load() == origin) &&
        is_unfinished(seat, slot)) {
      return true;
    }
  }
  return false;
}

bool is_overdue(Seat& seat, std::uint32_t slot, Instant now) {
  const SlotRecord& record = seat.layout().records[slot];
  const auto late = [&] { return has_outlived(record, record.deadline_ns, now); };
  // Asked again last, as the slot may have got a new job meanwhile.
  return late() && seat.board().word(slot).state != SlotState::repairing &&
         is_unfinished(seat, slot) && late();
}

std::vector<OverdueJob> overdue_jobs(Seat& seat, Instant now) {
  const Layout& layout = seat.layout();
  std::vector<OverdueJob> jobs;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    if (layout.marks[slot].origin.load() == seat.index() && is_overdue(seat, slot, now)) {
      const std::size_t holder = seat.board().word(slot).seat;
      const bool taken = holder != seat.index() && holder < layout.seats.size();
      const SlotRecord& record = layout.records[slot];
      jobs.push_back({record.tag.load(relaxed),
                      taken ? static_cast<int>(layout.seats[holder].process.pid) : 0,
                      time_since(record.submitted_ns.load(relaxed), now)});
    }
  }
  return jobs;
}

}  // namespace baton::detail

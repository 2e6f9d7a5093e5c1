#include "producer/jobs/accounting.hpp"

namespace baton::detail {

namespace {

constexpr auto relaxed = std::memory_order_relaxed;

}  // namespace

std::uint64_t count_submitted(const Peer& peer, Slots slots) {
  const Layout& layout = peer.layout();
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
    marks.origin.store(peer.index(), relaxed);
    marks.consumer_pid.store(0, relaxed);
  }
  peer.record().jobs.fetch_add(slots.size(), relaxed);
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

bool has_unfinished(Peer& peer, std::optional<PeerIndex> origin) {
  for (std::uint32_t slot = 0; slot < peer.layout().slots(); ++slot) {
    if ((!origin || peer.layout().marks[slot].origin.load() == origin) &&
        peer.routing().is_unfinished(slot)) {
      return true;
    }
  }
  return false;
}

bool is_overdue(Peer& peer, std::uint32_t slot, Instant now) {
  const SlotRecord& record = peer.layout().records[slot];
  const auto late = [&] { return has_outlived(record, record.deadline_ns, now); };
  // The deadline is checked again at the end, as the slot may have got a new job meanwhile.
  return late() && peer.states().word(slot).state != SlotState::repairing &&
         peer.routing().is_unfinished(slot) && late();
}

std::vector<OverdueJob> overdue_jobs(Peer& peer, Instant now) {
  const Layout& layout = peer.layout();
  std::vector<OverdueJob> jobs;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    if (layout.marks[slot].origin.load() == peer.index() && is_overdue(peer, slot, now)) {
      const std::size_t holder = peer.states().word(slot).peer;
      const bool taken = holder != peer.index() && holder < layout.peers_used();
      const SlotRecord& record = layout.records[slot];
      jobs.push_back({record.tag.load(relaxed),
                      taken ? static_cast<int>(layout.peers[holder].process.pid) : 0,
                      time_since(record.submitted_ns.load(relaxed), now)});
    }
  }
  return jobs;
}

}  // namespace baton::detail

#include "shared/snapshot.hpp"

#include "shared/backend.hpp"
#include "shared/board.hpp"

namespace baton::detail {

namespace {

std::size_t& count_for(SlotCounts& counts, SlotState state) {
  switch (state) {
    case SlotState::free:
      return counts.free;
    case SlotState::writing:
      return counts.writing;
    case SlotState::queued:
      return counts.queued;
    case SlotState::working:
      return counts.working;
    case SlotState::done:
      return counts.done;
    case SlotState::reading:
      return counts.reading;
    default:
      return counts.quarantined;
  }
}

PeerState peer_state(const SeatRecord& record, SeatState state, bool locked) {
  if (state == SeatState::left) {
    return PeerState::left;
  }
  // From another PID namespace, only the lock tells whether the process lives.
  const auto process =
      is_visible(record.process) ? state_of(record.process) : ProcessState::running;
  if (process == ProcessState::zombie) {
    return PeerState::zombie;
  }
  if (!locked || state == SeatState::dead || process == ProcessState::gone ||
      process == ProcessState::exiting) {
    return PeerState::dead;
  }
  if (process == ProcessState::stopped) {
    return PeerState::stopped;
  }
  if (state == SeatState::faulted) {
    return PeerState::faulted;
  }
  if (state != SeatState::serving) {
    return PeerState::starting;
  }
  return record.held.load() == 0 ? PeerState::idle : PeerState::working;
}

PeerStatus describe_peer(const Segment& segment, std::size_t seat, SeatState state) {
  const SeatRecord& record = segment.layout().seats[seat];
  const LockByte lock = seat == owner_seat ? LockByte::owner : seat_lock(seat);
  PeerStatus peer;
  peer.seat = seat;
  peer.pid = static_cast<int>(record.process.pid);
  peer.state = peer_state(record, state, segment.file().is_locked(lock));
  peer.jobs = record.jobs.load();
  peer.pool_address = record.pool_address.load();
  peer.mps = record.mps.load() != 0;
  return peer;
}

JobCounts count_jobs(const Header& header) {
  const auto ended = [&](Outcome outcome) {
    return header.ended[static_cast<std::size_t>(outcome)].load();
  };
  return {header.submitted.load(), ended(Outcome::done),      ended(Outcome::failed),
          ended(Outcome::lost),    ended(Outcome::cancelled), header.retried.load(),
          header.overdue.load()};
}

}  // namespace

ChannelStatus take_snapshot(const Segment& segment) {
  const Layout& layout = segment.layout();
  const Header& header = layout.header;
  const Instant now = Clock::now();
  ChannelStatus status;
  status.name = segment.name();
  status.backend = segment.backend();
  if (status.backend == Backend::cuda_ipc) {
    status.gpu_uuid = spell_uuid(header.charter.gpu);
  }
  status.dispatch = segment.dispatch();
  status.slot_bytes = layout.geometry.slot_bytes;
  status.owner_alive = segment.owner_alive();
  status.age = duration_cast<std::chrono::microseconds>(time_since(header.charter.created_ns, now));
  status.consumers_lost = header.consumers_lost.load();
  status.jobs = count_jobs(header);
  status.p50_us = header.latency.quantile_us(0.5);
  status.p99_us = header.latency.quantile_us(0.99);

  std::vector<std::optional<PeerStatus>> peers(layout.seats.size());
  for (std::size_t seat = 0; seat < peers.size(); ++seat) {
    const SeatState state = layout.seats[seat].state.load();
    if (seat == owner_seat || state != SeatState::vacant) {
      peers[seat] = describe_peer(segment, seat, state);
    }
  }
  status.slots.total = layout.words.size();
  const Board board{layout};
  for (std::uint32_t slot = 0; slot < layout.words.size(); ++slot) {
    const SlotWord word = board.word(slot);
    ++count_for(status.slots, word.state);
    if (word.state >= SlotState::writing && word.seat < peers.size() && peers[word.seat]) {
      PeerStatus& holder = *peers[word.seat];
      holder.held_slots.push_back(slot);
      holder.oldest_lease = std::max(holder.oldest_lease, Board::held_for(word, now));
    }
  }
  for (auto& peer : peers) {
    if (peer) {
      (peer->seat == owner_seat ? status.owner : status.consumers.emplace_back()) =
          std::move(*peer);
    }
  }
  return status;
}

}  // namespace baton::detail

std::optional<baton::ChannelStatus> baton::inspect(std::string_view name) {
  auto file = detail::SegmentFile::open(name);
  if (!file) {
    return std::nullopt;
  }
  return detail::take_snapshot(*detail::Segment::adopt(std::move(*file)));
}

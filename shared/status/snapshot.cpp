#include "shared/status/snapshot.hpp"

#include "shared/backend/backend.hpp"
#include "shared/peer/attach/connection.hpp"
#include "shared/protocol/slot_states.hpp"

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
    case SlotState::published:
      return counts.published;
    default:
      return counts.quarantined;
  }
}

PeerState peer_state(const SeatRecord& record, SeatState state, bool locked) {
  if (state == SeatState::left) {
    return PeerState::left;
  }
  const ProcessState process = state_of(record.process);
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
  peer.role = seat == owner_seat ? Role::producer : std::min(record.request.role, Role::subscriber);
  peer.stage = record.place.load();
  peer.jobs = record.jobs.load();
  peer.pool_address = record.pool_address.load();
  peer.mps = record.mps.load() != 0;
  return peer;
}

using Peers = std::vector<std::optional<PeerStatus>>;

void note_leases(const Board& board, Peers& peers, Instant now) {
  for (std::uint32_t slot = 0; slot < board.layout().slots(); ++slot) {
    const SlotWord word = board.word(slot);
    if (!is_resting(word.state) && word.seat < peers.size() && peers[word.seat]) {
      PeerStatus& holder = *peers[word.seat];
      holder.held_slots.push_back(slot);
      holder.oldest_lease = std::max(holder.oldest_lease, Board::held_for(word, now));
    }
  }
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

SlotCounts count_slots(const Layout& layout) {
  const Board board{layout};
  SlotCounts counts{.total = layout.slots()};
  auto state = SlotState::writing;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    // A large item's tails count as its first slot does.
    const SlotState own = board.word(slot).state;
    state = own == SlotState::tail ? state : own;
    ++count_for(counts, state);
  }
  return counts;
}

ChannelStatus take_snapshot(const Segment& segment) {
  const Layout& layout = segment.layout();
  const Header& header = layout.header;
  const Instant now = Clock::now();
  ChannelStatus status;
  status.name = segment.name();
  status.backend = segment.backend();
  if (status.backend != Backend::host) {
    status.gpu_uuid = spell_uuid(header.charter.gpu);
  }
  status.socket = segment.socket();
  status.dispatch = segment.dispatch();
  status.stages = layout.rules().stages;
  status.broadcast = layout.rules().broadcast != 0;
  status.retain = layout.rules().retain != 0;
  status.max_producers = layout.rules().max_producers;
  status.slot_bytes = layout.rules().slot_bytes;
  status.owner_alive = segment.owner_alive();
  status.age = duration_cast<std::chrono::microseconds>(time_since(header.charter.created_ns, now));
  status.consumers_lost = header.consumers_lost.load();
  status.jobs = count_jobs(header);
  status.p50_us = header.latency.quantile_us(0.5);
  status.p99_us = header.latency.quantile_us(0.99);
  status.latencies = header.latency.buckets();

  Peers peers(layout.seats.size());
  for (std::size_t seat = 0; seat < peers.size(); ++seat) {
    const SeatState state = layout.seats[seat].state.load();
    if (seat == owner_seat || state != SeatState::vacant) {
      peers[seat] = describe_peer(segment, seat, state);
    }
  }
  status.slots = count_slots(layout);
  note_leases(Board{layout}, peers, now);
  for_each_subscription(layout, header.subscriptions.load(), [&](std::size_t index) {
    const Board board{layout, index};
    const SubscriptionRecord& record = layout.subscriptions[index];
    note_leases(board, peers, now);
    status.subscriptions.push_back({index, record.group.load(),
                                    record.latest.load() != 0 ? Delivery::latest : Delivery::every,
                                    board.count_listed({SlotState::queued}), record.missed.load()});
  });
  status.owner = std::move(peers[owner_seat].value());
  for (auto& peer : std::span{peers}.subspan(owner_seat + 1)) {
    if (peer) {
      (peer->role == Role::producer ? status.clients : status.consumers)
          .push_back(std::move(*peer));
    }
  }
  return status;
}

}  // namespace baton::detail

std::optional<baton::ChannelStatus> baton::inspect(std::string_view name,
                                                   const std::string& socket) {
  if (!socket.empty()) {
    const auto visit = detail::visit_socket(socket, name, detail::Purpose::look);
    return visit ? std::optional{detail::take_snapshot(*visit->segment)} : std::nullopt;
  }
  auto file = detail::SegmentFile::open(name);
  if (!file) {
    return std::nullopt;
  }
  return detail::take_snapshot(*detail::Segment::adopt(std::move(*file)));
}

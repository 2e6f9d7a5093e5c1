#include "shared/status/snapshot.hpp"

#include "shared/backend/backend.hpp"
#include "shared/peer/attach/connection.hpp"
#include "shared/protocol/chunks.hpp"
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

PeerState peer_state(const PeerRecord& record, PeerPhase state, bool locked) {
  if (state == PeerPhase::left) {
    return PeerState::left;
  }
  const ProcessState process = state_of(record.process);
  if (process == ProcessState::zombie) {
    return PeerState::zombie;
  }
  if (!locked || state == PeerPhase::dead || process == ProcessState::gone ||
      process == ProcessState::exiting) {
    return PeerState::dead;
  }
  if (process == ProcessState::stopped) {
    return PeerState::stopped;
  }
  if (state == PeerPhase::faulted) {
    return PeerState::faulted;
  }
  if (state != PeerPhase::serving) {
    return PeerState::starting;
  }
  return record.held.load() == 0 ? PeerState::idle : PeerState::working;
}

PeerStatus describe_peer(const Segment& segment, std::size_t index, PeerPhase state) {
  const PeerRecord& record = segment.layout().peers[index];
  const LockByte lock = index == owner_index ? LockByte::owner : peer_lock(index);
  PeerStatus peer;
  peer.seat = index;
  peer.pid = static_cast<int>(record.process.pid);
  peer.state = peer_state(record, state, segment.file().is_locked(lock));
  peer.role =
      index == owner_index ? Role::producer : std::min(record.request.role, Role::subscriber);
  peer.stage = record.lane_index.load();
  peer.jobs = record.jobs.load();
  peer.pool_address = record.pool_address.load();
  peer.mps = record.mps.load() != 0;
  return peer;
}

using Peers = std::vector<std::optional<PeerStatus>>;

void note_leases(const SlotStates& states, Peers& peers, Instant now) {
  for (std::uint32_t slot = 0; slot < states.layout().slots(); ++slot) {
    const SlotWord word = states.word(slot);
    if (!is_resting(word.state) && word.peer < peers.size() && peers[word.peer]) {
      PeerStatus& holder = *peers[word.peer];
      holder.held_slots.push_back(slot);
      holder.oldest_lease = std::max(holder.oldest_lease, SlotStates::held_for(word, now));
    }
  }
}

MemoryStatus measure_memory(const Layout& layout, Side side) {
  const Geometry& sizes = layout.geometry;
  const Chunks::Totals chunks = Chunks{layout}.totals(side);
  const std::size_t pool = side == Side::main ? sizes.pool_bytes : 0;
  MemoryStatus memory{0, pool + chunks.charged, pool + sizes.max_bytes(side), chunks.retired};
  const SlotStates states{layout};
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    if (states.word(slot).state == SlotState::free) {
      continue;
    }
    const Extents extents{layout, slot};
    memory.in_use +=
        side == Side::main && !extents.has(Part::data) ? layout.config().slot_bytes : 0;
    extents.for_each_part([&](Part part) {
      memory.in_use += sizes.side_of(part) == side ? extents.piece(part).bytes : 0;
    });
  }
  return memory;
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
  const SlotStates states{layout};
  SlotCounts counts{.total = layout.slots()};
  for (std::uint32_t slot = 0; slot < counts.total; ++slot) {
    ++count_for(counts, states.word(slot).state);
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
    status.gpu_uuid = spell_uuid(header.info.gpu);
  }
  status.socket = segment.socket();
  status.dispatch = segment.dispatch();
  status.stages = layout.config().stages;
  status.broadcast = layout.config().broadcast != 0;
  status.retain = layout.config().retain != 0;
  status.max_producers = layout.config().max_producers;
  status.slot_bytes = layout.config().slot_bytes;
  status.owner_alive = segment.owner_alive();
  status.age = duration_cast<std::chrono::microseconds>(time_since(header.info.created_ns, now));
  status.consumers_lost = header.consumers_lost.load();
  status.jobs = count_jobs(header);
  status.p50_us = header.latency.quantile_us(0.5);
  status.p99_us = header.latency.quantile_us(0.99);
  status.latencies = header.latency.buckets();

  Peers peers(layout.peers_used());
  for (std::size_t index = 0; index < peers.size(); ++index) {
    const PeerPhase state = layout.peers[index].state.load();
    if (index == owner_index || state != PeerPhase::vacant) {
      peers[index] = describe_peer(segment, index, state);
    }
  }
  status.slots = count_slots(layout);
  status.memory = measure_memory(layout, Side::main);
  status.host_memory = measure_memory(layout, Side::host);
  note_leases(SlotStates{layout}, peers, now);
  for_each_subscription(layout, header.subscriptions, [&](std::size_t index) {
    const SlotStates states{layout, index};
    const SubscriptionRecord& record = layout.subscriptions[index];
    note_leases(states, peers, now);
    status.subscriptions.push_back(
        {index, record.group.load(), record.latest.load() != 0 ? Delivery::latest : Delivery::every,
         states.count_listed({SlotState::queued}), record.missed.load()});
  });
  status.owner = std::move(peers[owner_index].value());
  for (auto& peer : std::span{peers}.subspan(owner_index + 1)) {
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
  const auto segment = detail::find_segment(name, socket);
  return segment ? std::optional{detail::take_snapshot(*segment)} : std::nullopt;
}

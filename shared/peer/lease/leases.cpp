#include "shared/peer/lease/leases.hpp"

#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

namespace baton::detail {

Leases::Leases(Peer& peer)
    : peer_{peer},
      fences_{peer.fences()},
      record_{peer.record()},
      threads_{peer.layout().most_slots()},
      keeper_{peer.layout(), peer.index()} {}

SlotWord Leases::held_word(LeaseKind kind, Instant now) const {
  if (kind == LeaseKind::job || kind == LeaseKind::sample) {
    return SlotStates::held_by(peer_.index(), {SlotState::working, peer_.queue().address}, now);
  }
  return SlotStates::held_by(
      peer_.index(), {kind == LeaseKind::unsent ? SlotState::writing : SlotState::reading}, now);
}

RawLease Leases::make_lease(LeaseKind kind, Slots slots, Stream stream, Instant now) {
  threads_.note_taken(slots, stream);
  return {peer_.shared_from_this(), kind, slots, stream, now};
}

void Leases::open(const RawLease& lease) {
  peer_.memory().import(lease.slots());
  if (const Mapping& mapping = peer_.mapping(); mapping.traits().copies) {
    const auto extents = extents_of(lease.slots());
    locked([&](FenceRecorder&) { mapping.device().fetch(extents); });
  }
}

std::vector<Device::Extent> Leases::extents_of(Slots slots) const {
  std::vector<Device::Extent> extents;
  for (const std::uint32_t slot : slots) {
    Device::Extent extent = peer_.memory().find(slot, Part::data);
    extent.bytes = round_up(extent.bytes, limits::slot_alignment);
    Device::Extent* const last = extents.empty() ? nullptr : &extents.back();
    if (last != nullptr && last->data + last->bytes == extent.data &&
        !Extents{peer_.layout(), slot}.has(Part::data)) {
      last->bytes += extent.bytes;
    } else if (extent.bytes != 0) {
      extents.push_back(extent);
    }
  }
  return extents;
}

Gathered Leases::gather(RawLease& lease, std::size_t row_bytes) {
  if (lease.streams().empty()) {
    lease.add_stream(nullptr);
  }
  auto table = std::make_shared<const SlotTable>(lease.table(0, lease.slots().size()));
  const auto lock = fences_.lock();
  return {peer_.mapping().device().gather(*table, row_bytes, lease.streams().front()), row_bytes,
          table};
}

void Leases::complete(RawLease& lease) {
  const Slots slots = lease.slots();
  const Streams streams = lease.streams();
  const Mapping& mapping = peer_.mapping();
  if (const Gathered& rows = lease.gathered(); rows.memory) {
    locked([&](FenceRecorder&) {
      mapping.device().scatter(rows.memory.get(), *rows.origins, rows.row_bytes, streams);
    });
  }
  if (mapping.traits().copies && lease.kind() == LeaseKind::job && !streams.empty()) {
    const auto extents = extents_of(slots);
    locked([&](FenceRecorder&) { mapping.device().write_back(extents, streams); });
  }
  give(lease, streams, [&](SlotWord fence) {
    hold_time_.add(Clock::now() - lease.taken_at());
    record_.jobs.fetch_add(slots.size(), std::memory_order_relaxed);
    peer_.routing().finish(slots, fence);
  });
}

void Leases::skip(RawLease& lease) {
  give(lease, {}, [&](SlotWord fence) { peer_.routing().finish(lease.slots(), fence); });
}

RawLease Leases::keep(const RawLease& lease) {
  peer_.fork_guard().require_same_process();
  locked([&](FenceRecorder&) { keeper_.keep(lease.slots()); });
  return lease.twin(LeaseKind::kept);
}

void Leases::stop_keeping(RawLease& lease) {
  locked([&](FenceRecorder& recorder) {
    settle_keeps();
    keeper_.release(lease.slots(), recorder.signal(lease.streams(), 1));
    SlotStates{peer_.layout()}.lane({SlotState::free}).wakeup.notify();
  });
  lease.clear();
}

void Leases::settle_keeps() {
  keeper_.settle([this](SlotWord fence) { return fences_.watcher().passed(fence); });
}

bool Leases::settle(Instant now, Instant moment) {
  bool late = false;
  locked([&](FenceRecorder& recorder) {
    recorder.settle(now);
    settle_keeps();
    late = recorder.pending_since_before(moment);
  });
  return late;
}

void Leases::release(RawLease& lease, Streams streams) {
  if (lease.kind() == LeaseKind::lost_result) {
    quarantine(lease);
    return;
  }
  give(lease, streams, [&](SlotWord fence) {
    peer_.states().hand_over(lease.slots(), fence.in({SlotState::free}));
  });
}

void Leases::quarantine(RawLease& lease) {
  // A lost job's memory was never handed out, so no work of ours can touch it.
  give(lease, {}, [&](SlotWord fence) {
    peer_.states().hand_over(lease.slots(), fence.in({SlotState::quarantined}));
  });
}

void Leases::abandon(RawLease& lease) noexcept {
  // In a forked child the slots are still the parent's; after a fault they are the monitor's.
  if (!peer_.fork_guard().same_process() || fences_.faulted()) {
    lease.clear();
    return;
  }
  try {
    make_streams_usable(lease, false);
    if (lease.kind() == LeaseKind::kept) {
      stop_keeping(lease);
      return;
    }
    for (const std::uint32_t slot : peer_.role() == Role::consumer ? lease.slots() : Slots{}) {
      if (peer_.layout().marks[slot].outcome.load() == Outcome::done) {
        JobView{{&peer_, slot}}.fail("the consumer dropped the job without completing it");
      }
    }
    peer_.role() == Role::producer ? release(lease, lease.streams()) : complete(lease);
  } catch (const std::exception&) {
    // The peer has faulted, and its next call throws the cause.
    lease.clear();
  }
}

void Leases::prepare_to_end(RawLease& lease) {
  peer_.fork_guard().require_same_process();
  if (lease.peer() != &peer_) {
    if (peer_.succeeds(lease.peer())) {
      fail(ErrorCode::closed, "channel \"", peer_.segment().name(),
           "\": the slot came from an earlier owner; acquire and fill a new one");
    }
    fail(ErrorCode::misuse, "channel \"", peer_.segment().name(),
         "\": the lease was already handed on, or came from another producer or consumer");
  }
  make_streams_usable(lease, true);
}

void Leases::make_streams_usable(RawLease& lease, bool refuse_capture) {
  const int gpu = lease.streams().empty() ? -1 : peer_.mapping().gpu();
  if (gpu < 0) {
    return;
  }
  // cudaStreamPerThread covers only this thread's work. If another thread has used the lease, use
  // the legacy stream, which waits for every thread's own stream. Do so for a keep too: its slot
  // may have a new lease by now, so `threads_` cannot tell.
  if (std::ranges::count(lease.streams(), per_thread_stream()) != 0 &&
      (lease.kind() == LeaseKind::kept || !threads_.are_this_threads(lease.slots()))) {
    lease.replace_stream(per_thread_stream(), legacy_stream());
  }
  std::vector<Stream> unusable;
  for (Stream stream : lease.streams()) {
    const Device::Capture capture = peer_.mapping().device().capture(stream);
    if (capture == Device::Capture::active && refuse_capture) {
      fail(ErrorCode::misuse, "channel \"", peer_.segment().name(),
           "\": a stream of this lease is being captured into a graph, so its work has not run; "
           "hand the lease on after the capture");
    }
    if (capture != Device::Capture::none) {
      unusable.push_back(stream);
    }
  }
  if (!unusable.empty()) {
    peer_.mapping().device().wait_for_all_work();
  }
  for (Stream stream : unusable) {
    lease.replace_stream(stream, side_stream(gpu));
  }
}

std::size_t batch_size(std::size_t most) {
  if (most == 0) {
    fail(ErrorCode::invalid_argument, "a batch must ask for at least one slot");
  }
  return std::min(most, limits::batch);
}

}  // namespace baton::detail

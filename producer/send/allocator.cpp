#include "producer/send/allocator.hpp"

namespace baton::detail {

Allocator::Allocator(Peer& peer)
    : peer_{peer},
      layout_{peer.layout()},
      free_{peer.fences().reader(peer.states(), {SlotState::free})},
      unwanted_{peer, owner_index, false},
      reclaimer_{peer},
      quota_{peer} {}

Allocator::Attempt Allocator::take(std::size_t most, std::size_t bytes, Stream stream,
                                   Instant now) {
  const std::lock_guard lock{mutex_};
  Attempt attempt = look_for(most, now);
  if (attempt.obstacle != Obstacle::none) {
    return attempt;
  }
  RawLease lease = peer_.leases().take(LeaseKind::unsent, stream, now,
                                       [&](SlotWord held) { return free_.claim(most, held); });
  return lease.peer() != nullptr ? admit(std::move(lease), bytes, now)
                                 : no_free_slot(attempt.fence_pending);
}

Allocator::Attempt Allocator::look(Instant now) {
  const std::lock_guard lock{mutex_};
  std::size_t one = 1;
  return look_for(one, now);
}

Allocator::Attempt Allocator::look_for(std::size_t& most, Instant now) {
  const bool short_of_room = free_.ready() < most || !quota_.covers(most);
  const bool ending = short_of_room && free_ended(now);
  most = std::min({most, quota_.allowance(most, now), quota_.room_in_queue(most)});
  if (most == 0) {
    return {{}, Obstacle::share, ending};
  }
  return free_.look(most) ? Attempt{{}, Obstacle::none, ending} : no_free_slot(ending);
}

Allocator::Attempt Allocator::no_free_slot(bool some_are_ending) const {
  return {{},
          free_.fence_pending() ? Obstacle::freeing : Obstacle::full,
          some_are_ending || free_.fence_pending()};
}

std::size_t Allocator::admit_again(Slots results, Instant now) {
  const std::lock_guard lock{mutex_};
  const auto hold_as = [&](Slots slots, SlotState state) {
    peer_.leases().rearrange(now, [&](SlotWord held, SlotWord) {
      for (const std::uint32_t slot : slots) {
        peer_.states().set(slot, held.in({state}));
      }
    });
  };
  for (;;) {
    const Slots first = results.first(quota_.room_in_queue(results.size()));
    if (first.empty() && quota_.is_blocked_by_own_slots()) {
      layout_.header.admitted.fetch_add(1);
      return 1;
    }
    hold_as(first, SlotState::writing);
    if (first.empty() || quota_.admit(first.size())) {
      return first.size();
    }
    hold_as(first, SlotState::reading);
  }
}

void Allocator::sweep(Instant now) {
  const std::lock_guard lock{mutex_};
  free_ended(now);
}

bool Allocator::free_ended(Instant now) {
  if (layout_.config().results == 0) {
    unwanted_.discard(now);
  }
  const bool reading =
      peer_.states().count_listed({SlotState::published}) != 0 && reclaimer_.reclaim(now);
  return reading || unwanted_.fence_pending();
}

Allocator::Attempt Allocator::admit(RawLease lease, std::size_t bytes, Instant now) {
  if (!quota_.admit(lease.slots().size())) {
    peer_.leases().release(lease, {});
    return {{}, Obstacle::outrun};
  }
  const Slots slots = lease.slots();
  const std::size_t renewed =
      bytes > layout_.config().slot_bytes ? peer_.memory().renew(slots, bytes, now) : 0;
  for (std::size_t position = 0; position < slots.size(); ++position) {
    const std::uint32_t slot = slots[position];
    SlotRecord& record = layout_.records[slot];
    record.tag.store(0, std::memory_order_relaxed);
    record.retries_allowed.store(0, std::memory_order_relaxed);
    record.user_size = 0;
    record.reply_size = 0;
    record.description_size = 0;
    record.tensor.described = 0;
    if (const Extents extents{layout_, slot}; extents.any()) {
      if (record.request.until_ns.load(std::memory_order_relaxed) != 0) {
        record.request.until_ns.store(0, std::memory_order_relaxed);
      }
      if (position >= renewed) {
        extents.clear();
      }
    }
    const WriteView view{{&peer_, slot}};
    view.set_deadline(Timeout{layout_.config().job_deadline_ns});
    view.set_expiry(Timeout{layout_.config().job_expiry_ns});
  }
  quota_.note_acquired(slots);
  return {std::move(lease), Obstacle::none};
}

}  // namespace baton::detail

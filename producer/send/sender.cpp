#include "producer/send/sender.hpp"

#include <baton/support/fail.hpp>
#include <baton/support/scope_exit.hpp>

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/cancel.hpp"
#include "shared/peer/routing/broadcast.hpp"
#include "shared/util/trace.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;
using Obstacle = Allocator::Obstacle;

/// How long `acquire` gives another thread or producer to collect, or to drop a lease.
constexpr Timeout others_grace = 250ms;
/// How long `acquire` waits for a quarantine to end. One normally ends within this time.
constexpr Timeout quarantine_grace = 3s;

const std::shared_ptr<const void>& this_threads_token() {
  thread_local const std::shared_ptr<const void> token = std::make_shared<char>();
  return token;
}

}  // namespace

Sender::Sender(std::string_view name, const ChannelOptions& options)
    : ClosesOnExit{options.drain_timeout},
      owner_{std::in_place, name, options, true},
      peer_{owner_->peer()} {}

Sender::Sender(std::shared_ptr<Peer> peer, const ClientOptions& options)
    : ClosesOnExit{options.drain_timeout}, peer_{std::move(peer)}, reconnects_{options.reconnect} {
  peer_->start_serving();
}

Sender::~Sender() {
  // Without results, a client's queued jobs need nothing more from it, and stay.
  if (!owner_ && config_.results != 0) {
    close_on_exit(peer_->segment().name(), [this](Timeout timeout) { return close(timeout); });
  }
}

Status Sender::ending(Instant now) {
  const Status channel = peer_->waiting().channel_status(now);
  return !sending_.load() || header_.phase.load() != Phase::open ? Status::closed : channel;
}

Maybe<RawLease> Sender::acquire(Stream stream, std::size_t most, std::size_t bytes,
                                Timeout timeout) {
  const TraceRange range{"acquire"};
  const bool fits_the_pool = bytes <= config_.slot_bytes;
  if (!fits_the_pool) {
    peer_->memory().require_within_budget(Part::data, bytes);
  }
  const ScopeExit end{[this] { update_descriptors(); }};
  WaitTime last;
  auto lease = alerts_.wait(timeout, [&](const WaitTime& time, Retry& retry) {
    last = time;
    return try_acquire(stream, most, bytes, time, retry);
  });
  // Reporting the end would let go of the channel, and of the results that are still in it.
  if (lease.status() == Status::closed && wants_next_owner() && outstanding() != 0 &&
      !peer_->waiting().is_leaving()) {
    return Status::collect_first;
  }
  if (lease && !fits_the_pool) {
    if (const Status status =
            allocate_for(*lease, bytes, std::max(timeout, last.waited) - last.waited, last.now);
        status != Status::ok) {
      peer_->leases().release(*lease, {});
      return status;
    }
  }
  return lease;
}

Status Sender::allocate_for(RawLease& lease, std::size_t bytes, Timeout timeout, Instant now) {
  const Slots slots = lease.slots();
  const auto is_renewed = [&layout = peer_->layout()](std::uint32_t slot) {
    return Extents{layout, slot}.has(Part::data);
  };
  std::size_t served = std::ranges::partition_point(slots, is_renewed) - slots.begin();
  if (served == slots.size()) {
    return Status::ok;
  }
  const std::function<void()> sweep = [this] { allocator_.sweep(Clock::now()); };
  try {
    for (std::size_t more = 1; more != 0 && served < slots.size(); served += more) {
      more = peer_->memory().try_now(slots.subspan(served), Part::data, bytes, now, sweep);
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Those that were served will do. If none was, the wait meets the cause again and deals with
    // it.
  }
  if (RawLease rest = lease.split_off(std::max<std::size_t>(served, 1)); rest.peer() != nullptr) {
    peer_->leases().release(rest, {});
  }
  return served != 0 ? Status::ok
                     : reallocate({peer_.get(), lease.slots().front()}, Part::data, bytes, timeout);
}

Status Sender::reallocate(const SlotAddress& address, Part part, std::size_t bytes,
                          Timeout timeout) {
  const std::function<void()> sweep = [this] { allocator_.sweep(Clock::now()); };
  return peer_->memory().reallocate(
      address, part, bytes, timeout, sweep,
      [this](bool lasting, const WaitTime& time, Retry& retry) {
        if (const Status status = ending(time.now); status != Status::ok || !lasting) {
          return status;
        }
        if (config_.drop_oldest != 0 && !has_slot_coming_back() && drop_oldest(time.now)) {
          retry.overrun_if(true);
          return retry.after(Awaiting::moment);
        }
        return must_collect_first(Obstacle::full, time, 1) && !retry.notified()
                   ? Status::collect_first
                   : Status::ok;
      });
}

bool Sender::asks_for_slots() const {
  if (peer_->layout().slots() == peer_->layout().most_slots()) {
    return false;
  }
  auto state = SlotsWanted::no;
  if (header_.wants_slots.compare_exchange_strong(state, SlotsWanted::yes)) {
    header_.monitor_wakeup.notify();
  }
  return state != SlotsWanted::refused;
}

Maybe<RawLease> Sender::try_acquire(Stream stream, std::size_t most, std::size_t bytes,
                                    const WaitTime& time, Retry& retry) {
  retry.watch(allocator_.wakeup());
  if (const Status status = ending(time.now); status != Status::ok) {
    return status;
  }
  if (peer_->waiting().is_leaving()) {
    return Status::closed;
  }
  peer_->waiting().poll(time.now);
  auto [lease, obstacle, fence_pending] = allocator_.take(most, bytes, stream, time.now);
  if (obstacle == Obstacle::none) {
    return std::move(lease);
  }
  if (config_.retain != 0 && peer_->layout().most_slots() == 1 &&
      newest_published(*peer_, peer_->states().resting({SlotState::published}))) {
    fail(ErrorCode::invalid_argument, "channel \"", peer_->segment().name(),
         "\": its one slot holds the retained buffer for good; a newer one needs slots = 2");
  }
  if (obstacle == Obstacle::full && asks_for_slots()) {
    // The channel is not full, so even a call that may not wait gives the owner time to add slots.
    retry.overrun_if(time.waited < std::chrono::seconds{2});
    return retry.after(Awaiting::wakeup);
  }
  if (obstacle == Obstacle::outrun || (config_.drop_oldest != 0 && obstacle != Obstacle::freeing &&
                                       !has_slot_coming_back() && drop_oldest(time.now))) {
    retry.overrun_if(true);
    return retry.after(Awaiting::moment);
  }
  // A slot may have been freed since we looked.
  if (obstacle != Obstacle::freeing && must_collect_first(obstacle, time, 0) && !retry.notified()) {
    return Status::collect_first;
  }
  if (peer_->waiting().views_block(time)) {
    return Status::exhausted;
  }
  return retry.after(fence_pending ? Awaiting::fence : Awaiting::wakeup);
}

bool Sender::has_slot_coming_back() const {
  const Layout& layout = peer_->layout();
  for (const auto& ended : peer_->states().resting(
           {SlotState::done, config_.results != 0 ? peer_->index() : owner_index})) {
    const SlotMarks& marks = layout.marks[ended.slot];
    if (marks.origin.load() == peer_->index() &&
        (marks.outcome.load() == Outcome::cancelled || peer_->fences().passed(ended.word))) {
      return true;
    }
  }
  return false;
}

bool Sender::drop_oldest(Instant now) {
  Routing& routing = peer_->routing();
  const std::lock_guard lock{drop_mutex_};
  for (bool fresh = false; !droppable_.empty() || !fresh;) {
    if (droppable_.empty()) {
      std::ranges::copy(routing.cancellable(0), std::back_inserter(droppable_));
      fresh = true;
      continue;
    }
    const SlotStates::Resting job = droppable_.front();
    droppable_.pop_front();
    if (routing.may_drop(job.slot) && routing.cancel(job, now)) {
      return true;
    }
  }
  return false;
}

bool Sender::must_collect_first(Obstacle obstacle, const WaitTime& time, std::size_t own_leases) {
  if (outstanding() == 0) {
    return false;
  }
  const std::lock_guard lock{collector_mutex_};
  const auto collector = collector_.lock();
  if (collector && collector != this_threads_token()) {
    return false;
  }
  const bool alone = obstacle == Obstacle::share || config_.max_producers == 1;
  Timeout grace = collector && alone && peer_->leases().leased() == own_leases &&
                          peer_->states().count_listed({SlotState::published}) == 0
                      ? 0s
                      : others_grace;
  if (peer_->states().count_listed({SlotState::quarantined}) != 0 || header_.lifting.load() != 0) {
    grace = quarantine_grace;
  }
  return time.expired || time.waited >= grace;
}

void Sender::note_collector() {
  const std::lock_guard lock{collector_mutex_};
  const auto& token = this_threads_token();
  if (collector_.owner_before(token) || token.owner_before(collector_)) {
    collector_ = token;
  }
}

void Sender::submit(RawLease& lease) {
  const TraceRange range{"submit"};
  peer_->leases().prepare_to_end(lease);
  // With results, a job that comes too late for the owner is cancelled, and so has an outcome.
  if (!sending_.load() || (config_.results == 0 && header_.phase.load() == Phase::closed)) {
    fail(wants_next_owner() ? ErrorCode::closed : ErrorCode::misuse, "this producer of channel \"",
         peer_->segment().name(), "\" has finished or closed");
  }
  if (lease.kind() == LeaseKind::lost_result) {
    fail(ErrorCode::misuse, "a lost job has no memory to submit; acquire and fill a new slot");
  }
  // A newly acquired slot already has its room under `max_queued`. A result that is submitted again
  // must wait for room.
  while (lease.kind() == LeaseKind::result && config_.max_queued != 0) {
    const std::size_t admitted = wait_for_room(lease.slots());
    if (admitted == lease.slots().size()) {
      break;
    }
    RawLease first = lease.split_off(admitted);
    std::swap(first, lease);
    send(first);
  }
  send(lease);
}

std::size_t Sender::wait_for_room(Slots results) {
  return *wait_for(forever, [&](const WaitTime& time, Retry& retry) -> Maybe<std::size_t> {
    retry.watch(allocator_.wakeup());
    if (ending(time.now) != Status::ok) {
      return results.size();
    }
    peer_->waiting().poll(time.now);
    if (const std::size_t admitted = allocator_.admit_again(results, time.now); admitted != 0) {
      return admitted;
    }
    const bool dropped = config_.drop_oldest != 0 && drop_oldest(time.now);
    return retry.after(dropped ? Awaiting::moment : Awaiting::wakeup);
  });
}

void Sender::send(RawLease& lease) {
  const Slots slots = lease.slots();
  if (config_.results != 0) {
    results_.expect(slots);
  }
  std::uint64_t first_sequence = 0;
  peer_->leases().give(lease, lease.streams(), [&](SlotWord fence) {
    first_sequence = count_submitted(*peer_, slots);
    peer_->routing().send(slots, fence);
  });
  // Check the phase after the hand-over: either the closing owner sees these jobs, or this thread
  // sees that the close has begun.
  if (config_.results != 0 && header_.phase.load() != Phase::open) {
    cancel([&](std::uint32_t slot) {
      return peer_->layout().records[slot].sequence.load() >= first_sequence;
    });
  }
}

Maybe<RawLease> Sender::collect(Stream stream, std::size_t most, Timeout timeout) {
  if (config_.results == 0) {
    fail(ErrorCode::misuse, "channel \"", peer_->segment().name(),
         "\" returns no results to collect; set ChannelOptions::results");
  }
  const TraceRange range{"collect"};
  note_collector();
  const ScopeExit end{[this] { update_descriptors(); }};
  return alerts_.wait(timeout, [&](const WaitTime& time, Retry& retry) {
    return try_collect(stream, most, time, retry);
  });
}

Maybe<RawLease> Sender::try_collect(Stream stream, std::size_t most, const WaitTime& time,
                                    Retry& retry) {
  retry.watch(results_.wakeup());
  const Status status = collecting_status(time.now);
  if (status == Status::owner_lost) {
    return status;
  }
  peer_->waiting().poll(time.now);
  if (Counter& overdue = peer_->record().overdue; overdue.load() != 0 && overdue.exchange(0) != 0) {
    return Status::overdue;
  }
  if (RawLease lease = results_.take(most, stream, time.now); lease.peer() != nullptr) {
    open_results(lease);
    return lease;
  }
  if (status != Status::ok) {
    return status;
  }
  // Views cannot hold back an outstanding job, so the wait is hopeless only if there is none.
  if (outstanding() == 0 && peer_->waiting().views_block(time)) {
    return Status::exhausted;
  }
  return retry.after(what_could_bring_a_result());
}

Status Sender::collecting_status(Instant now) {
  const bool owner_gone = peer_->waiting().owner_gone(now);
  const bool closed = closed_.load() || header_.phase.load() == Phase::closed;
  if (owner_gone && !closed) {
    return Status::owner_lost;
  }
  const bool has_all = (closed || !sending_.load()) && outstanding() == 0;
  return owner_gone || peer_->waiting().is_leaving() || has_all ? Status::closed : Status::ok;
}

Awaiting Sender::what_could_bring_a_result() const {
  return results_.fence_pending() || peer_->fences().pending() ? Awaiting::fence : Awaiting::wakeup;
}

Status Sender::probe_collect(const WaitTime& time, Retry& retry) {
  retry.watch(results_.wakeup());
  if (collecting_status(time.now) != Status::ok || peer_->record().overdue.load() != 0 ||
      results_.has_result()) {
    return Status::ok;
  }
  peer_->waiting().poll(time.now);
  return retry.after(what_could_bring_a_result());
}

Status Sender::probe_acquire(const WaitTime& time, Retry& retry) {
  retry.watch(allocator_.wakeup());
  if (ending(time.now) != Status::ok || peer_->waiting().is_leaving()) {
    return Status::ok;
  }
  const auto [none, obstacle, fence_pending] = allocator_.look(time.now);
  const auto may_drop = [this](const auto& job) { return peer_->routing().may_drop(job.slot); };
  if (obstacle == Obstacle::none ||
      (config_.drop_oldest != 0 && obstacle != Obstacle::freeing && !has_slot_coming_back() &&
       std::ranges::any_of(peer_->routing().cancellable(0), may_drop))) {
    return Status::ok;
  }
  if (obstacle == Obstacle::full) {
    std::ignore = asks_for_slots();
  }
  peer_->waiting().poll(time.now);
  return retry.after(fence_pending ? Awaiting::fence : Awaiting::wakeup);
}

void Sender::open_results(const RawLease& results) {
  const Layout& layout = peer_->layout();
  if (results.kind() != LeaseKind::result) {
    return;
  }
  try {
    peer_->memory().import(results.slots());
    return;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // Taking them one at a time shows which are affected.
  }
  for (const std::uint32_t slot : results.slots()) {
    try {
      peer_->memory().import({&slot, 1});
    } catch (const Error& error) {
      // For any other cause, asking for the result's memory tries again and throws it.
      if (error.code() == ErrorCode::closed) {
        store_text(layout.records[slot].message, error.what());
        layout.marks[slot].outcome.store(Outcome::failed);
      }
    }
  }
}

std::size_t Sender::cancel(const std::function<bool(std::uint32_t)>& chosen) {
  const auto own = [&](std::uint32_t slot) {
    return peer_->layout().marks[slot].origin.load() == peer_->index() && chosen(slot);
  };
  return cancel_queued(*peer_, own);
}

void Sender::finish() {
  sending_.store(false);
  peer_->record().finished.store(1);
  header_.monitor_wakeup.notify();
  update_descriptors();
}

std::size_t Sender::close(Timeout drain_timeout) {
  sending_.store(false);
  if (owner_) {
    return owner_->close(drain_timeout);
  }
  if (closed_.load()) {
    return 0;
  }
  drain_to_close(*peer_, peer_->index(), drain_timeout);
  closed_.store(true);
  return peer_->waiting().owner_gone(Clock::now()) ? 0 : cancel([](std::uint32_t) { return true; });
}

Status Sender::drain(Timeout timeout) {
  const auto origin = owner_ ? std::nullopt : std::optional{peer_->index()};
  return alerts_.wait(timeout, std::bind_front(try_drain, std::ref(*peer_), origin));
}

bool Sender::wait_until(const SmallCounter& peers, std::size_t count, Timeout timeout) {
  if (count > peer_->layout().peers.size()) {
    fail(ErrorCode::invalid_argument, "cannot wait for ", count,
         " peers on a channel with max_peers ", config_.max_peers);
  }
  return Status::ok == alerts_.wait(timeout, [&](const WaitTime& time, Retry& retry) {
    retry.watch(header_.peers_changed);
    peer_->waiting().poll(time.now);
    if (peers.load() >= count) {
      return Status::ok;
    }
    const bool ended = ending(time.now) != Status::ok || peer_->waiting().is_leaving();
    return ended ? Status::closed : retry.after(Awaiting::idle);
  });
}

}  // namespace baton::detail

#include "producer/send/sender.hpp"

#include <baton/support/fail.hpp>

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/broadcast.hpp"
#include "producer/jobs/cancel.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/util/trace.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;
using Obstacle = Allocator::Obstacle;

/// How long `acquire` gives another thread or producer to collect, or to drop a lease.
constexpr Timeout others_grace = 250ms;
/// And how long for a quarantine to end, as one normally does within this time.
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
    : ClosesOnExit{options.drain_timeout}, peer_{std::move(peer)} {
  peer_->start_serving();
}

Sender::~Sender() {
  // Without results, a client's queued jobs need nothing more from it, and stay.
  if (!owner_ && config_.results != 0) {
    close_on_exit(peer_->segment().name(), [this](Timeout timeout) { return close(timeout); });
  }
}

std::uint32_t Sender::span_for(std::size_t bytes) const {
  const std::size_t stride = peer_->layout().geometry.slot_stride;
  const std::size_t slots =
      config_.slots_per_producer != 0 ? config_.slots_per_producer : config_.slots;
  const std::size_t most = (slots - 1) * stride + config_.slot_bytes;
  if (bytes > most) {
    fail(ErrorCode::invalid_argument, "channel \"", peer_->segment().name(), "\": an item of ",
         bytes, " bytes does not fit ", slots == config_.slots ? "a pool" : "a producer's share",
         " of ", most, "; raise slot_bytes or ",
         slots == config_.slots ? "slots" : "slots_per_producer");
  }
  return static_cast<std::uint32_t>(
      1 + round_up(bytes - std::min<std::size_t>(bytes, config_.slot_bytes), stride) / stride);
}

Status Sender::ending(Instant now) {
  // Asked first: an owner closes the channel before it exits.
  const bool orphaned = peer_->orphaned(now);
  if (!sending_.load() || header_.phase.load() != Phase::open) {
    return Status::closed;
  }
  return orphaned ? Status::owner_lost : Status::ok;
}

Maybe<RawLease> Sender::acquire(Stream stream, std::size_t most, std::size_t bytes,
                                Timeout timeout) {
  const TraceRange range{"acquire"};
  const std::uint32_t span = span_for(bytes);
  EventCount& wakeup = allocator_.wakeup();
  for (Backoff backoff{timeout};;) {
    const std::uint32_t seen = wakeup.count();
    const Instant now = backoff.now();
    if (const Status status = ending(now); status != Status::ok) {
      return status;
    }
    peer_->poll(now);
    auto [hold, obstacle, fence_pending] =
        span == 1 ? allocator_.take_singles(most, stream, now)
                  : allocator_.take_span(span, timeout > 0s, stream, now);
    if (obstacle == Obstacle::none) {
      return std::move(hold);
    }
    if (obstacle == Obstacle::outrun ||
        (config_.drop_oldest != 0 && obstacle != Obstacle::freeing && !has_slot_coming_back() &&
         drop_oldest(now))) {
      continue;
    }
    // A slot may have been freed since we looked.
    if (obstacle != Obstacle::freeing && must_collect_first(obstacle, backoff) &&
        wakeup.count() == seen) {
      return Status::collect_first;
    }
    if (backoff.expired()) {
      return Status::timed_out;
    }
    backoff.pause(fence_pending ? Awaiting::fence : Awaiting::wakeup, wakeup, seen);
  }
}

bool Sender::has_slot_coming_back() const {
  const Layout& layout = peer_->layout();
  for (const auto& ended : peer_->states().resting(
           {SlotState::done, config_.results != 0 ? peer_->index() : owner_index})) {
    const SlotMarks& marks = layout.marks[ended.slot];
    if (marks.origin.load() == peer_->index() &&
        (marks.outcome.load() == Outcome::cancelled || peer_->passed(ended.word))) {
      return true;
    }
  }
  return false;
}

bool Sender::drop_oldest(Instant now) {
  const Layout& layout = peer_->layout();
  const std::lock_guard lock{drop_mutex_};
  for (bool fresh = false; !droppable_.empty() || !fresh;) {
    if (droppable_.empty()) {
      std::ranges::copy(cancellable(*peer_), std::back_inserter(droppable_));
      fresh = true;
      continue;
    }
    const SlotStates::Resting job = droppable_.front();
    droppable_.pop_front();
    // A restarted publisher would otherwise be held up by what it published before.
    const std::uint8_t origin = layout.marks[job.slot].origin.load();
    if ((origin == peer_->index() || (origin == monitor_index && config_.broadcast != 0)) &&
        dropping_frees(job.slot) && cancel_one(*peer_, job, now)) {
      return true;
    }
  }
  return false;
}

bool Sender::dropping_frees(std::uint32_t slot) const {
  if (config_.broadcast == 0) {
    return true;
  }
  // Not if the buffer is retained, or someone is reading it.
  const Layout& layout = peer_->layout();
  bool unread =
      peer_->passed(peer_->states().word(slot)) &&
      keeps_have_ended(layout, slot, [this](SlotWord fence) { return peer_->passed(fence); });
  for_each_subscription(layout, layout.marks[slot].readers.load(), [&](std::size_t index) {
    const SlotWord word = SlotStates{layout, index}.word(slot);
    unread = unread && word.state != SlotState::working &&
             (word.state != SlotState::done || peer_->passed(word));
  });
  if (unread && config_.retain != 0) {
    const auto retained = newest_published(*peer_, cancellable(*peer_));
    return retained && layout.records[slot].sequence.load() < retained->ticket;
  }
  return unread;
}

bool Sender::must_collect_first(Obstacle obstacle, const Backoff& backoff) {
  if (outstanding() == 0) {
    return false;
  }
  const std::lock_guard lock{collector_mutex_};
  const auto collector = collector_.lock();
  if (collector && collector != this_threads_token()) {
    return false;
  }
  const bool alone = obstacle == Obstacle::share || config_.max_producers == 1;
  Timeout grace = collector && alone && peer_->leased() == 0 &&
                          peer_->states().count_listed({SlotState::published}) == 0
                      ? 0s
                      : others_grace;
  if (peer_->states().count_listed({SlotState::quarantined}) != 0 || header_.lifting.load() != 0) {
    grace = quarantine_grace;
  }
  return backoff.expired() || backoff.waited() >= grace;
}

void Sender::note_collector() {
  const std::lock_guard lock{collector_mutex_};
  const auto& token = this_threads_token();
  if (collector_.owner_before(token) || token.owner_before(collector_)) {
    collector_ = token;
  }
}

void Sender::submit(RawLease& hold) {
  const TraceRange range{"submit"};
  peer_->prepare_to_end(hold);
  // With results, a job that comes too late for the owner is cancelled, and so has an outcome.
  if (!sending_.load() || (config_.results == 0 && header_.phase.load() == Phase::closed)) {
    fail(ErrorCode::misuse, "this producer of channel \"", peer_->segment().name(),
         "\" has finished or closed");
  }
  if (hold.kind() == LeaseKind::lost_result) {
    fail(ErrorCode::misuse, "a lost job has no memory to submit; acquire and fill a new slot");
  }
  // An acquired slot has its room in the queue already. A result has to wait for some.
  while (hold.kind() == LeaseKind::result && config_.max_queued != 0) {
    const std::size_t admitted = wait_for_room(hold.slots());
    if (admitted == hold.slots().size()) {
      break;
    }
    RawLease first = hold.split_off(admitted);
    std::swap(first, hold);
    send(first);
  }
  send(hold);
}

std::size_t Sender::wait_for_room(Slots results) {
  EventCount& wakeup = allocator_.wakeup();
  for (Backoff backoff{forever};;) {
    const std::uint32_t seen = wakeup.count();
    const Instant now = backoff.now();
    if (ending(now) != Status::ok) {
      return results.size();
    }
    peer_->poll(now);
    if (const std::size_t admitted = allocator_.admit_again(results, now); admitted != 0) {
      return admitted;
    }
    if (config_.drop_oldest == 0 || !drop_oldest(now)) {
      backoff.pause(Awaiting::wakeup, wakeup, seen);
    }
  }
}

void Sender::send(RawLease& hold) {
  const Slots slots = hold.slots();
  if (config_.results != 0) {
    results_.expect(slots);
  }
  std::uint64_t first_sequence = 0;
  peer_->give(hold, hold.streams(), [&](SlotWord fence) {
    first_sequence = count_submitted(*peer_, slots);
    if (config_.broadcast != 0) {
      publish(peer_->layout(), slots, fence);
      return;
    }
    peer_->states().hand_over(slots, fence.in({SlotState::queued}));
  });
  // Asked afterwards: either the owner's closing sees these jobs, or this sees that it has begun.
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
  EventCount& wakeup = results_.wakeup();
  for (Backoff backoff{timeout};;) {
    const std::uint32_t seen = wakeup.count();
    const Instant now = backoff.now();
    const bool orphaned = peer_->orphaned(now);
    const bool closed = closed_.load() || header_.phase.load() == Phase::closed;
    if (orphaned && !closed) {
      return Status::owner_lost;
    }
    peer_->poll(now);
    if (Counter& overdue = peer_->record().overdue;
        overdue.load() != 0 && overdue.exchange(0) != 0) {
      return Status::overdue;
    }
    if (RawLease hold = results_.take(most, stream, now); hold.peer() != nullptr) {
      return hold;
    }
    if (orphaned || ((closed || !sending_.load()) && outstanding() == 0)) {
      return Status::closed;
    }
    if (backoff.expired()) {
      return Status::timed_out;
    }
    const bool fence = results_.fence_pending() || peer_->fence_pending();
    backoff.pause(fence ? Awaiting::fence : Awaiting::wakeup, wakeup, seen);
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
  return peer_->orphaned(Clock::now()) ? 0 : cancel([](std::uint32_t) { return true; });
}

Status Sender::drain(Timeout timeout) {
  return detail::drain(*peer_, owner_ ? std::nullopt : std::optional{peer_->index()}, timeout);
}

bool Sender::wait_until(const SmallCounter& peers, std::size_t count, Timeout timeout) {
  if (count > peer_->layout().peers.size()) {
    fail(ErrorCode::invalid_argument, "cannot wait for ", count,
         " peers on a channel with max_peers ", config_.max_peers);
  }
  for (Backoff backoff{timeout};;) {
    const std::uint32_t seen = header_.peers_changed.count();
    peer_->poll(backoff.now());
    if (peers.load() >= count) {
      return true;
    }
    if (backoff.expired() || ending(backoff.now()) != Status::ok) {
      return false;
    }
    backoff.pause(Awaiting::recall, header_.peers_changed, seen);
  }
}

}  // namespace baton::detail

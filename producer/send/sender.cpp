#include "producer/send/sender.hpp"

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/broadcast.hpp"
#include "producer/jobs/cancel.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/util/fail.hpp"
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
      seat_{owner_->seat()} {}

Sender::Sender(std::shared_ptr<Seat> seat, const ClientOptions& options)
    : ClosesOnExit{options.drain_timeout}, seat_{std::move(seat)} {
  seat_->start_serving();
}

Sender::~Sender() {
  // Without results, a client's queued jobs need nothing more from it, and stay.
  if (!owner_ && rules_.results != 0) {
    close_on_exit(seat_->segment().name(), [this](Timeout timeout) { return close(timeout); });
  }
}

std::uint32_t Sender::span_for(std::size_t bytes) const {
  const std::size_t stride = seat_->layout().geometry.slot_stride;
  const std::size_t slots =
      rules_.slots_per_producer != 0 ? rules_.slots_per_producer : rules_.slots;
  const std::size_t most = (slots - 1) * stride + rules_.slot_bytes;
  if (bytes > most) {
    fail(ErrorCode::invalid_argument, "channel \"", seat_->segment().name(), "\": an item of ",
         bytes, " bytes does not fit ", slots == rules_.slots ? "a pool" : "a producer's share",
         " of ", most, "; raise slot_bytes or ",
         slots == rules_.slots ? "slots" : "slots_per_producer");
  }
  return static_cast<std::uint32_t>(
      1 + round_up(bytes - std::min<std::size_t>(bytes, rules_.slot_bytes), stride) / stride);
}

Status Sender::ending(Instant now) {
  // Asked first: an owner closes the channel before it exits.
  const bool orphaned = seat_->orphaned(now);
  if (!sending_.load() || header_.phase.load() != Phase::open) {
    return Status::closed;
  }
  return orphaned ? Status::owner_lost : Status::ok;
}

Maybe<Hold> Sender::acquire(Stream stream, std::size_t most, std::size_t bytes, Timeout timeout) {
  const TraceRange range{"acquire"};
  const std::uint32_t span = span_for(bytes);
  Bell& bell = allocator_.bell();
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = bell.rings();
    const Instant now = patience.now();
    if (const Status status = ending(now); status != Status::ok) {
      return status;
    }
    seat_->tend(now);
    auto [hold, obstacle, fence_pending] =
        span == 1 ? allocator_.take_singles(most, stream, now)
                  : allocator_.take_span(span, timeout > 0s, stream, now);
    if (obstacle == Obstacle::none) {
      return std::move(hold);
    }
    if (obstacle == Obstacle::outrun || (rules_.drop_oldest != 0 && obstacle != Obstacle::freeing &&
                                         !has_slot_coming_back() && drop_oldest(now))) {
      continue;
    }
    // A slot may have been freed since we looked.
    if (obstacle != Obstacle::freeing && must_collect_first(obstacle, patience) &&
        bell.rings() == rings) {
      return Status::collect_first;
    }
    if (patience.expired()) {
      return Status::timed_out;
    }
    patience.pause(fence_pending ? Awaiting::fence : Awaiting::bell, bell, rings);
  }
}

bool Sender::has_slot_coming_back() const {
  const Layout& layout = seat_->layout();
  for (const auto& ended : seat_->board().resting(
           {SlotState::done, rules_.results != 0 ? seat_->index() : owner_seat})) {
    const SlotMarks& marks = layout.marks[ended.slot];
    if (marks.origin.load() == seat_->index() &&
        (marks.outcome.load() == Outcome::cancelled || seat_->passed(ended.word))) {
      return true;
    }
  }
  return false;
}

bool Sender::drop_oldest(Instant now) {
  const Layout& layout = seat_->layout();
  const std::lock_guard lock{drop_mutex_};
  for (bool fresh = false; !droppable_.empty() || !fresh;) {
    if (droppable_.empty()) {
      std::ranges::copy(cancellable(*seat_), std::back_inserter(droppable_));
      fresh = true;
      continue;
    }
    const Board::Resting job = droppable_.front();
    droppable_.pop_front();
    // A restarted publisher would otherwise be held up by what it published before.
    const std::uint8_t origin = layout.marks[job.slot].origin.load();
    if ((origin == seat_->index() || (origin == warden_seat && rules_.broadcast != 0)) &&
        dropping_frees(job.slot) && cancel_one(*seat_, job, now)) {
      return true;
    }
  }
  return false;
}

bool Sender::dropping_frees(std::uint32_t slot) const {
  if (rules_.broadcast == 0) {
    return true;
  }
  // Not if the buffer is retained, or someone is reading it.
  const Layout& layout = seat_->layout();
  bool unread =
      seat_->passed(seat_->board().word(slot)) &&
      keeps_have_ended(layout, slot, [this](SlotWord fence) { return seat_->passed(fence); });
  for_each_subscription(layout, layout.marks[slot].readers.load(), [&](std::size_t index) {
    const SlotWord word = Board{layout, index}.word(slot);
    unread = unread && word.state != SlotState::working &&
             (word.state != SlotState::done || seat_->passed(word));
  });
  if (unread && rules_.retain != 0) {
    const auto retained = newest_published(*seat_, cancellable(*seat_));
    return retained && layout.records[slot].sequence.load() < retained->ticket;
  }
  return unread;
}

bool Sender::must_collect_first(Obstacle obstacle, const Patience& patience) {
  if (outstanding() == 0) {
    return false;
  }
  const std::lock_guard lock{collector_mutex_};
  const auto collector = collector_.lock();
  if (collector && collector != this_threads_token()) {
    return false;
  }
  const bool alone = obstacle == Obstacle::share || rules_.max_producers == 1;
  Timeout grace = collector && alone && seat_->leased() == 0 &&
                          seat_->board().count_listed({SlotState::published}) == 0
                      ? 0s
                      : others_grace;
  if (seat_->board().count_listed({SlotState::quarantined}) != 0 || header_.lifting.load() != 0) {
    grace = quarantine_grace;
  }
  return patience.expired() || patience.waited() >= grace;
}

void Sender::note_collector() {
  const std::lock_guard lock{collector_mutex_};
  const auto& token = this_threads_token();
  if (collector_.owner_before(token) || token.owner_before(collector_)) {
    collector_ = token;
  }
}

void Sender::submit(Hold& hold) {
  const TraceRange range{"submit"};
  seat_->prepare_to_end(hold);
  // With results, a job that comes too late for the owner is cancelled, and so has an outcome.
  if (!sending_.load() || (rules_.results == 0 && header_.phase.load() == Phase::closed)) {
    fail(ErrorCode::misuse, "this producer of channel \"", seat_->segment().name(),
         "\" has finished or closed");
  }
  if (hold.kind() == HoldKind::lost_result) {
    fail(ErrorCode::misuse, "a lost job has no memory to submit; acquire and fill a new slot");
  }
  // An acquired slot has its room in the queue already. A result has to wait for some.
  while (hold.kind() == HoldKind::result && rules_.max_queued != 0) {
    const std::size_t admitted = wait_for_room(hold.slots());
    if (admitted == hold.slots().size()) {
      break;
    }
    Hold first = hold.split_off(admitted);
    std::swap(first, hold);
    send(first);
  }
  send(hold);
}

std::size_t Sender::wait_for_room(Slots results) {
  Bell& bell = allocator_.bell();
  for (Patience patience{forever};;) {
    const std::uint32_t rings = bell.rings();
    const Instant now = patience.now();
    if (ending(now) != Status::ok) {
      return results.size();
    }
    seat_->tend(now);
    if (const std::size_t admitted = allocator_.admit_again(results, now); admitted != 0) {
      return admitted;
    }
    if (rules_.drop_oldest == 0 || !drop_oldest(now)) {
      patience.pause(Awaiting::bell, bell, rings);
    }
  }
}

void Sender::send(Hold& hold) {
  const Slots slots = hold.slots();
  if (rules_.results != 0) {
    inbox_.expect(slots);
  }
  std::uint64_t first_sequence = 0;
  seat_->give(hold, hold.streams(), [&](SlotWord fence) {
    first_sequence = count_submitted(*seat_, slots);
    if (rules_.broadcast != 0) {
      publish(seat_->layout(), slots, fence);
      return;
    }
    seat_->board().hand_over(slots, fence.in({SlotState::queued}));
  });
  // Asked afterwards: either the owner's closing sees these jobs, or this sees that it has begun.
  if (rules_.results != 0 && header_.phase.load() != Phase::open) {
    cancel([&](std::uint32_t slot) {
      return seat_->layout().records[slot].sequence.load() >= first_sequence;
    });
  }
}

Maybe<Hold> Sender::collect(Stream stream, std::size_t most, Timeout timeout) {
  if (rules_.results == 0) {
    fail(ErrorCode::misuse, "channel \"", seat_->segment().name(),
         "\" returns no results to collect; set ChannelOptions::results");
  }
  const TraceRange range{"collect"};
  note_collector();
  Bell& bell = inbox_.bell();
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = bell.rings();
    const Instant now = patience.now();
    const bool orphaned = seat_->orphaned(now);
    const bool closed = closed_.load() || header_.phase.load() == Phase::closed;
    if (orphaned && !closed) {
      return Status::owner_lost;
    }
    seat_->tend(now);
    if (Counter& overdue = seat_->record().overdue;
        overdue.load() != 0 && overdue.exchange(0) != 0) {
      return Status::overdue;
    }
    if (Hold hold = inbox_.take(most, stream, now); hold.seat() != nullptr) {
      return hold;
    }
    if (orphaned || ((closed || !sending_.load()) && outstanding() == 0)) {
      return Status::closed;
    }
    if (patience.expired()) {
      return Status::timed_out;
    }
    const bool fence = inbox_.fence_pending() || seat_->fence_pending();
    patience.pause(fence ? Awaiting::fence : Awaiting::bell, bell, rings);
  }
}

std::size_t Sender::cancel(const std::function<bool(std::uint32_t)>& chosen) {
  const auto own = [&](std::uint32_t slot) {
    return seat_->layout().marks[slot].origin.load() == seat_->index() && chosen(slot);
  };
  return cancel_queued(*seat_, own);
}

void Sender::finish() {
  sending_.store(false);
  seat_->record().finished.store(1);
  header_.warden_bell.ring();
}

std::size_t Sender::close(Timeout drain_timeout) {
  sending_.store(false);
  if (owner_) {
    return owner_->close(drain_timeout);
  }
  if (closed_.load()) {
    return 0;
  }
  drain_to_close(*seat_, seat_->index(), drain_timeout);
  closed_.store(true);
  return seat_->orphaned(Clock::now()) ? 0 : cancel([](std::uint32_t) { return true; });
}

Status Sender::drain(Timeout timeout) {
  return detail::drain(*seat_, owner_ ? std::nullopt : std::optional{seat_->index()}, timeout);
}

bool Sender::wait_until(const SmallCounter& peers, std::size_t count, Timeout timeout) {
  if (count > seat_->layout().seats.size()) {
    fail(ErrorCode::invalid_argument, "cannot wait for ", count,
         " peers on a channel with max_peers ", rules_.max_peers);
  }
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = header_.roster_bell.rings();
    seat_->tend(patience.now());
    if (peers.load() >= count) {
      return true;
    }
    if (patience.expired() || ending(patience.now()) != Status::ok) {
      return false;
    }
    patience.pause(Awaiting::recall, header_.roster_bell, rings);
  }
}

}  // namespace baton::detail

#include "producer/owner.hpp"

#include <baton/service.hpp>
#include <iostream>

#include "shared/fail.hpp"
#include "shared/step.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long `acquire` gives another thread to show up and collect, or to drop a lease.
constexpr Timeout other_threads_grace = 250ms;
/// And how long for a quarantine to end, as one normally does within this time.
constexpr Timeout quarantine_grace = 3s;

const std::shared_ptr<const void>& this_threads_token() {
  thread_local const std::shared_ptr<const void> token = std::make_shared<char>();
  return token;
}

}  // namespace

Owner::Owner(std::string_view name, const ChannelOptions& options)
    : results_{options.results},
      notify_systemd_{options.notify_systemd},
      job_deadline_{options.job_deadline},
      drain_timeout_{options.drain_timeout},
      seat_{found_channel(name, options)},
      header_{seat_->layout().header},
      ledger_{std::make_shared<Ledger>(seat_)},
      warden_{seat_, ledger_, results_},
      name_{seat_->segment()},
      free_{seat_->reader(SlotState::free)} {
  if (notify_systemd_) {
    service::ready(concat("serving channel ", name));
  }
}

Owner::~Owner() {
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_birth_;
  try {
    if (const std::size_t cancelled = close(unwinding ? 0s : drain_timeout_);
        cancelled != 0 && !unwinding) {
      std::cerr << concat("baton: channel \"", seat_->segment().name(), "\" closed with ",
                          cancelled, " jobs that no consumer took within drain_timeout\n");
    }
  } catch (const std::exception& error) {
    std::cerr << concat("baton: ", error.what(), '\n');
  }
}

Maybe<Hold> Owner::acquire(Stream stream, std::size_t most, Timeout timeout) {
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = header_.producer_bell.rings();
    if (closing_.load()) {
      return Status::closed;
    }
    seat_->tend(patience.now());
    std::unique_lock lock{free_mutex_};
    if (!results_ && !free_.has_ready(most)) {
      ledger_->discard_ended(patience.now());
    }
    if (free_.look(most)) {
      Hold hold = seat_->claim(free_, most, HoldKind::unsent, stream, patience.now());
      for (const std::uint32_t slot : hold.slots()) {
        reset_job(slot);
      }
      if (hold.seat() != nullptr) {
        return hold;
      }
    }
    const bool freeing = free_.fence_pending();
    lock.unlock();
    if (!freeing && must_collect_first(patience)) {
      return Status::collect_first;
    }
    if (patience.expired()) {
      return Status::timed_out;
    }
    const bool fence = freeing || (!results_ && ledger_->fence_pending());
    patience.pause(fence ? Awaiting::fence : Awaiting::bell, header_.producer_bell, rings);
  }
}

void Owner::reset_job(std::uint32_t slot) const {
  SlotRecord& record = seat_->layout().records[slot];
  record.tag.store(0, std::memory_order_relaxed);
  record.retries_allowed = 0;
  record.user_size = 0;
  record.tensor.described = 0;
  WriteView{{seat_.get(), slot}}.set_deadline(job_deadline_);
}

bool Owner::must_collect_first(const Patience& patience) {
  if (!results_ || ledger_->outstanding() == 0) {
    return false;
  }
  const std::lock_guard lock{collector_mutex_};
  const auto collector = collector_.lock();
  if (collector && collector != this_threads_token()) {
    return false;
  }
  Timeout grace = collector && seat_->leased() == 0 ? 0s : other_threads_grace;
  if (seat_->board().count_listed(SlotState::quarantined) != 0) {
    grace = quarantine_grace;
  }
  // A slot may have been freed since the caller looked.
  return (patience.expired() || patience.waited() >= grace) &&
         seat_->board().count_listed(SlotState::free) == 0;
}

void Owner::note_collector() {
  const std::lock_guard lock{collector_mutex_};
  const auto& token = this_threads_token();
  if (collector_.owner_before(token) || token.owner_before(collector_)) {
    collector_ = token;
  }
}

void Owner::submit(Hold& hold) {
  seat_->require_own(hold);
  if (closing_.load()) {
    fail(ErrorCode::misuse, "channel \"", seat_->segment().name(), "\" is closed to new jobs");
  }
  if (hold.kind() == HoldKind::lost_result) {
    fail(ErrorCode::misuse, "a lost job has no memory to submit; acquire and fill a new slot");
  }
  ledger_->note_submitted(hold.slots());
  seat_->hand_over(hold, SlotState::queued, hold.streams());
}

Maybe<Hold> Owner::collect(Stream stream, std::size_t most, Timeout timeout) {
  if (!results_) {
    fail(ErrorCode::misuse, "channel \"", seat_->segment().name(),
         "\" returns no results to collect; set ChannelOptions::results");
  }
  note_collector();
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = header_.producer_bell.rings();
    seat_->tend(patience.now());
    if (ledger_->take_overdue_news()) {
      return Status::overdue;
    }
    if (Hold hold = ledger_->take_ended(most, stream, patience.now()); hold.seat() != nullptr) {
      return hold;
    }
    if (header_.closed.load() != 0 && ledger_->outstanding() == 0) {
      return Status::closed;
    }
    if (patience.expired()) {
      return Status::timed_out;
    }
    const bool fence = ledger_->fence_pending() || seat_->fence_pending();
    patience.pause(fence ? Awaiting::fence : Awaiting::bell, header_.producer_bell, rings);
  }
}

void Owner::drain(Timeout timeout) {
  try {
    for (Patience patience{timeout}; !patience.expired() && ledger_->has_unfinished();) {
      seat_->tend(patience.now());
      patience.pause(Awaiting::backlog, header_.producer_bell, header_.producer_bell.rings());
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // After a fault nothing more can finish, but the consumers must still be dismissed.
  }
}

std::size_t Owner::close(Timeout drain_timeout) {
  const std::lock_guard lock{close_mutex_};
  if (closing_.exchange(true)) {
    return 0;
  }
  header_.producer_bell.ring();
  if (notify_systemd_) {
    service::stopping();
  }
  drain(drain_timeout);
  const std::size_t cancelled = warden_.cancel_queued();
  step("close.announce");
  header_.closed.store(1);
  Lane& queued = seat_->board().lane(SlotState::queued);
  for (Bell* bell :
       {&queued.bell, &queued.reserve_bell, &header_.producer_bell, &header_.roster_bell}) {
    bell->ring();
  }
  step("close.unlink");
  seat_->segment().file().unlink();
  return cancelled;
}

bool Owner::wait_for_consumers(std::size_t count, Timeout timeout) {
  for (Patience patience{timeout};;) {
    const std::uint32_t rings = header_.roster_bell.rings();
    seat_->tend(patience.now());
    if (header_.consumers.load() >= count) {
      return true;
    }
    if (patience.expired() || closing_.load()) {
      return false;
    }
    patience.pause(Awaiting::recall, header_.roster_bell, rings);
  }
}

}  // namespace baton::detail

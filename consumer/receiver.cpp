#include "consumer/receiver.hpp"

#include <baton/service.hpp>
#include <thread>

#include "shared/fail.hpp"
#include "shared/step.hpp"

namespace baton::detail {

Receiver::Receiver(std::shared_ptr<Seat> seat, const ConsumerOptions& options)
    : backend_{seat->segment().backend()},
      device_{seat->device().traits().ordinal},
      notify_systemd_{options.notify_systemd},
      mapped_{seat},
      seat_{std::move(seat)},
      dispatcher_{std::in_place, *seat_, options.max_held} {}

Maybe<Hold> Receiver::receive(Stream stream, std::size_t most, Timeout timeout) {
  Patience patience{timeout};
  // By the wall clock and in slices, which is the one timed lock that ThreadSanitizer understands.
  std::unique_lock lock{receiving_, std::try_to_lock};
  while (!lock &&
         !lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds{1})) {
    if (patience.look_at_clock(); patience.expired()) {
      return Status::timed_out;
    }
  }
  if (!seat_) {
    return ending_;
  }
  if (!serving_) {
    start_serving();
  }
  auto jobs = wait_for_jobs(stream, most, patience);
  dispatcher_->withdraw();
  if (jobs.status() == Status::closed || jobs.status() == Status::owner_lost) {
    // A mapping keeps the pool allocated, and the next owner needs that memory.
    ending_ = jobs.status();
    dispatcher_.reset();
    seat_.reset();
  }
  return jobs;
}

void Receiver::start_serving() {
  step("seat.serve");
  auto admitted = SeatState::admitted;
  seat_->record().state.compare_exchange_strong(admitted, SeatState::serving);
  seat_->layout().header.warden_bell.ring();
  serving_ = true;
  if (notify_systemd_) {
    service::ready("receiving from channel " + seat_->segment().name());
  }
}

Maybe<Hold> Receiver::wait_for_jobs(Stream stream, std::size_t most, Patience& patience) {
  const Segment& segment = seat_->segment();
  for (;;) {
    // Asked first: an owner closes the channel before it exits.
    const bool orphaned = owner_check_.due(patience.now()) && !segment.owner_alive();
    if (segment.header().closed.load() != 0) {
      return Status::closed;
    }
    if (orphaned) {
      return Status::owner_lost;
    }
    seat_->tend(patience.now());
    const auto advice = dispatcher_->advise(most, patience.now());
    if (advice.count != 0) {
      if (Hold hold = dispatcher_->take(advice.count, stream, patience.now());
          hold.seat() != nullptr) {
        return hold;
      }
    }
    // Ready jobs are worth the moment that it takes to learn whose they are.
    if (patience.expired() && advice.awaiting != Awaiting::moment) {
      return Status::timed_out;
    }
    patience.pause(advice.awaiting, advice.bell, advice.rings);
  }
}

void Receiver::complete(Hold& hold) const {
  const auto own = seat();
  own->require_own(hold);
  own->hand_over(hold, SlotState::done, hold.streams());
}

std::shared_ptr<Seat> Receiver::seat() const {
  auto own = mapped_.lock();
  if (!own) {
    fail(ErrorCode::misuse, "the channel has ended, and this consumer has unmapped it");
  }
  return own;
}

}  // namespace baton::detail

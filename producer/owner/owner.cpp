#include "producer/owner/owner.hpp"

#include <baton/service.hpp>
#include <iostream>

#include "producer/jobs/accounting.hpp"
#include "shared/peer/wait/backoff.hpp"
#include "shared/util/fail.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

void ClosesOnExit::close_on_exit(const std::string& name,
                                 const std::function<std::size_t(Timeout)>& close) const noexcept {
  const WaitCheck suspended;
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_birth_;
  try {
    if (const std::size_t cancelled = close(unwinding ? Timeout{} : drain_timeout_);
        cancelled != 0 && !unwinding) {
      std::cerr << concat("baton: channel \"", name, "\" closed with ", cancelled,
                          " jobs that no consumer took within drain_timeout\n");
    }
  } catch (const std::exception& error) {
    std::cerr << concat("baton: ", error.what(), '\n');
  }
}

Status drain(Seat& seat, std::optional<std::uint8_t> origin, Timeout timeout) {
  Bell& bell = seat.layout().header.roster_bell;
  for (Patience patience{timeout}; has_unfinished(seat, origin);) {
    if (seat.orphaned(patience.now())) {
      return Status::owner_lost;
    }
    if (seat.layout().header.phase.load() == Phase::closed) {
      return Status::closed;
    }
    if (patience.expired()) {
      return Status::timed_out;
    }
    seat.tend(patience.now());
    patience.pause(Awaiting::backlog, bell, bell.rings());
  }
  return Status::ok;
}

void drain_to_close(Seat& seat, std::optional<std::uint8_t> origin, Timeout timeout) {
  try {
    drain(seat, origin, timeout);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // After a fault nothing more can finish, but the channel must still be closed.
  }
}

Owner::Owner(std::string_view name, const ChannelOptions& options, bool produces)
    : ClosesOnExit{options.drain_timeout},
      notify_systemd_{options.notify_systemd},
      seat_{found_channel(name, options, produces)},
      warden_{seat_, produces},
      name_{seat_->segment()} {
  try {
    warden_.open_door(options.socket_group);
  } catch (const Error&) {
    close({});
    throw;
  }
  seat_->start_serving();
}

Owner::~Owner() {
  close_on_exit(seat_->segment().name(), [this](Timeout timeout) { return close(timeout); });
}

std::size_t Owner::close(Timeout drain_timeout) {
  const Layout& layout = seat_->layout();
  if (auto open = Phase::open; layout.header.phase.compare_exchange_strong(open, Phase::draining)) {
    ring_every_bell(layout);
    if (notify_systemd_) {
      service::stopping();
    }
  }
  // A WaitCheck may end this, and a later call then takes the closing up again.
  drain_to_close(*seat_, std::nullopt, drain_timeout);
  const std::lock_guard lock{close_mutex_};
  if (layout.header.phase.load() == Phase::closed) {
    return 0;
  }
  std::size_t cancelled = 0;
  try {
    cancelled = warden_.cancel_all();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // A seat that has faulted moves no slot, but its peers must still be dismissed.
  }
  step("close.announce");
  layout.header.phase.store(Phase::closed);
  ring_every_bell(layout);
  warden_.close_door();
  step("close.unlink");
  seat_->segment().file().unlink();
  return cancelled;
}

}  // namespace baton::detail

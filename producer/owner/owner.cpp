#include "producer/owner/owner.hpp"

#include <baton/service.hpp>
#include <baton/support/fail.hpp>
#include <iostream>

#include "producer/jobs/accounting.hpp"
#include "shared/peer/memory/survey.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

void ClosesOnExit::close_on_exit(const std::string& name,
                                 const std::function<std::size_t(Timeout)>& close) const noexcept {
  const WaitCheck suspended;
  const bool unwinding = std::uncaught_exceptions() > exceptions_at_start_;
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

Status try_drain(Peer& peer, std::optional<PeerIndex> origin, const WaitTime& time, Retry& retry) {
  if (!has_unfinished(peer, origin)) {
    return Status::ok;
  }
  if (const Status status = peer.waiting().channel_status(time.now); status != Status::ok) {
    return status;
  }
  peer.record().drains_until_ns.store(to_nanoseconds(time.now + request_life));
  peer.waiting().poll(time.now);
  return retry.after(Awaiting::backlog);
}

void drain_to_close(Peer& peer, std::optional<PeerIndex> origin, Timeout timeout) {
  try {
    wait_for(timeout, std::bind_front(try_drain, std::ref(peer), origin));
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // After a fault nothing more can finish, but the channel must still be closed.
  }
}

Owner::Owner(std::string_view name, const ChannelOptions& options, bool produces)
    : ClosesOnExit{options.drain_timeout},
      notify_systemd_{options.notify_systemd},
      peer_{create_channel(name, options, produces, depot_)},
      monitor_{peer_, depot_, produces},
      name_{peer_->segment()} {
  try {
    monitor_.start_listening(options.socket_group);
  } catch (const Error&) {
    close({});
    throw;
  }
  peer_->start_serving();
}

Owner::~Owner() {
  close_on_exit(peer_->segment().name(), [this](Timeout timeout) { return close(timeout); });
}

std::size_t Owner::close(Timeout drain_timeout) {
  const Layout& layout = peer_->layout();
  if (auto open = Phase::open; layout.header.phase.compare_exchange_strong(open, Phase::draining)) {
    wake_all(layout);
    if (notify_systemd_) {
      service::stopping();
    }
  }
  // A WaitCheck may interrupt this wait. A later call then resumes the closing.
  drain_to_close(*peer_, std::nullopt, drain_timeout);
  const std::lock_guard lock{close_mutex_};
  if (layout.header.phase.load() == Phase::closed) {
    return 0;
  }
  monitor_.let_clients_map_results();
  std::size_t cancelled = 0;
  try {
    cancelled = monitor_.cancel_all();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // After a fault the owner can move no slot, but the other peers must still learn of the close.
  }
  step("close.announce");
  layout.header.phase.store(Phase::closed);
  wake_all(layout);
  monitor_.stop_listening();
  step("close.unlink");
  peer_->segment().file().unlink();
  return cancelled;
}

}  // namespace baton::detail

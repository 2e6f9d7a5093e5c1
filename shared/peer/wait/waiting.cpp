#include "shared/peer/wait/waiting.hpp"

#include <baton/service.hpp>

#include "shared/os/watchdog.hpp"
#include "shared/peer/peer.hpp"

namespace baton::detail {

void Waiting::poll(Instant now) {
  Fences& fences = peer_.fences();
  fences.watcher().close_retired();
  const bool stuck =
      (fences.pending() || fences.faulted()) &&
      peer_.leases().settle(now, notify_systemd_ ? now - watchdog_period() / 4 : Instant{});
  // Do not feed the watchdog while a kernel hangs, even though the loop still runs.
  if (notify_systemd_ && !stuck) {
    service::alive();
  }
}

Status Waiting::channel_status(Instant now) {
  // Check the owner before the phase. An owner closes the channel before it exits, so a clean exit
  // is never taken for a lost owner.
  const bool gone = owner_gone(now);
  if (peer_.layout().header.phase.load() == Phase::closed) {
    return Status::closed;
  }
  return gone ? Status::owner_lost : Status::ok;
}

bool Waiting::owner_gone(Instant now) {
  if (peer_.index() != owner_index && owner_check_.due(now) && !peer_.segment().owner_alive()) {
    owner_gone_.store(true);
  }
  return owner_gone_.load(std::memory_order_relaxed);
}

bool Waiting::views_block(const WaitTime& time, std::size_t enough) const {
  using namespace std::chrono_literals;
  // The delays give another thread, or another process, time to drop its views.
  if (time.waited < 1s) {
    return false;
  }
  const std::size_t viewed = peer_.leases().viewed().count();
  return viewed != 0 && (viewed >= std::min<std::size_t>(enough, peer_.layout().most_slots()) ||
                         (time.waited > 10s && peer_.routing().all_slots_are_kept()));
}

bool Waiting::flush(Timeout timeout) {
  return Status::ok == wait_for(timeout, [this](const WaitTime& time, Retry& retry) {
           poll(time.now);
           return peer_.fences().pending() ? retry.after(Awaiting::fence) : Status::ok;
         });
}

}  // namespace baton::detail

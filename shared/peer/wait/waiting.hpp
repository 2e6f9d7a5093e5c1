#pragma once

#include <baton/slot_view.hpp>

#include "shared/peer/wait/wait_loop.hpp"

namespace baton::detail {

/// What a peer must go on doing whenever it waits: publishing its passed fences, watching the owner
/// and feeding systemd's watchdog. Thread-safe.
class Waiting {
 public:
  Waiting(Peer& peer, bool notify_systemd) : peer_{peer}, notify_systemd_{notify_systemd} {}

  /// Call from every step. Does not block. Throws once the peer's GPU work has faulted.
  void poll(Instant now);
  /// Gives `closed` or `owner_lost` once the channel has ended, and otherwise `ok`.
  [[nodiscard]] Status channel_status(Instant now);
  /// Whether the owner's process has let go of the channel. It asks the kernel only now and then.
  [[nodiscard]] bool owner_gone(Instant now);
  /// Waits for the peer's own fences, and says whether they have passed.
  bool flush(Timeout timeout);
  [[nodiscard]] bool notifies_systemd() const { return notify_systemd_; }

 private:
  Peer& peer_;
  bool notify_systemd_;
  Ticker owner_check_{std::chrono::milliseconds{5}};
  std::atomic<bool> owner_gone_{false};
};

}  // namespace baton::detail

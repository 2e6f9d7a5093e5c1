#pragma once

#include <baton/slot_view.hpp>

#include "shared/peer/wait/alerts.hpp"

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
  /// Tells the threads that wait for a slot, a job or a result to give up with `closed`.
  void note_leaving() { leaving_.store(true); }
  [[nodiscard]] bool is_leaving() const { return leaving_.load(std::memory_order_relaxed); }
  /// Whether a wait for a slot or a job is hopeless, because this peer's own views hold back
  /// `enough` slots, or all that the channel has.
  [[nodiscard]] bool views_block(const WaitTime& time, std::size_t enough = limits::slots) const;
  [[nodiscard]] bool notifies_systemd() const { return notify_systemd_; }
  [[nodiscard]] const std::shared_ptr<Alerts>& alerts() const { return alerts_; }
  /// Takes over an earlier peer's alerts. Call it before anything uses this peer.
  void adopt(std::shared_ptr<Alerts> alerts) { alerts_ = std::move(alerts); }

 private:
  Peer& peer_;
  bool notify_systemd_;
  std::shared_ptr<Alerts> alerts_ = std::make_shared<Alerts>();
  Ticker owner_check_{std::chrono::milliseconds{5}};
  std::atomic<bool> owner_gone_{false};
  std::atomic<bool> leaving_{false};
};

}  // namespace baton::detail

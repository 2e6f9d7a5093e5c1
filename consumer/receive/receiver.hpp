#pragma once

#include <baton/options.hpp>
#include <mutex>

#include "consumer/receive/dispatcher.hpp"

namespace baton::detail {

/// What a Consumer or a Subscriber does, in terms of holds.
class Receiver {
 public:
  Receiver(std::shared_ptr<Peer> peer, const PeerRequest& request);

  Maybe<RawLease> receive(Stream stream, std::size_t most, Timeout timeout, Timeout linger = {});
  void complete(RawLease& hold) const;
  void requeue(RawLease& hold);

  /// Throws once the pool has been unmapped.
  [[nodiscard]] std::shared_ptr<Peer> peer() const;
  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const ForkGuard& fork_guard() const { return fork_guard_; }

 private:
  Maybe<RawLease> wait_for_jobs(Stream stream, std::size_t most, Timeout linger, Backoff& backoff);
  /// Keeps what is worth delivering.
  RawLease sift(RawLease taken, Instant now);
  /// Quarantines the jobs that died with their producers, and notes that they must be reported.
  void set_aside_lost(RawLease& taken);
  [[nodiscard]] bool is_stale(std::uint32_t slot, Instant now) const;
  /// Whether it is a retained buffer that reached this subscription after a newer one, or twice.
  [[nodiscard]] bool is_overtaken(std::uint32_t slot) const;
  void discard(RawLease& stale);
  bool has_reached_the_end();

  ForkGuard fork_guard_;
  Backend backend_;
  int device_;
  bool latest_;
  std::weak_ptr<Peer> mapped_;
  std::atomic<bool> requeued_{false};

  std::timed_mutex receiving_;  ///< Guards what follows: a peer waits in line once.
  std::shared_ptr<Peer> peer_;  ///< Let go when the channel ends.
  std::optional<Dispatcher> dispatcher_;
  bool serving_ = false;
  Status ending_ = Status::ok;
  std::uint32_t ending_reported_ = 0;
  std::size_t losses_to_report_ = 0;
};

}  // namespace baton::detail

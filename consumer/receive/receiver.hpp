#pragma once

#include <baton/options.hpp>
#include <mutex>

#include "consumer/receive/dispatcher.hpp"

namespace baton::detail {

/// What a Consumer or a Subscriber does, in terms of holds.
class Receiver {
 public:
  Receiver(std::shared_ptr<Seat> seat, const SeatRequest& request);

  Maybe<Hold> receive(Stream stream, std::size_t most, Timeout timeout, Timeout linger = {});
  void complete(Hold& hold) const;
  void requeue(Hold& hold);

  /// Throws once the pool has been unmapped.
  [[nodiscard]] std::shared_ptr<Seat> seat() const;
  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Birthplace& birthplace() const { return birthplace_; }

 private:
  Maybe<Hold> wait_for_jobs(Stream stream, std::size_t most, Timeout linger, Patience& patience);
  /// Keeps what is worth delivering.
  Hold sift(Hold taken, Instant now);
  /// Quarantines the jobs that died with their producers, and notes that they must be reported.
  void set_aside_lost(Hold& taken);
  [[nodiscard]] bool is_stale(std::uint32_t slot, Instant now) const;
  /// Whether it is a retained buffer that reached this subscription after a newer one, or twice.
  [[nodiscard]] bool is_overtaken(std::uint32_t slot) const;
  void discard(Hold& stale);
  bool has_reached_the_end();

  Birthplace birthplace_;
  Backend backend_;
  int device_;
  bool latest_;
  std::weak_ptr<Seat> mapped_;
  std::atomic<bool> requeued_{false};

  std::timed_mutex receiving_;  ///< Guards what follows: a seat waits in line once.
  std::shared_ptr<Seat> seat_;  ///< Let go when the channel ends.
  std::optional<Dispatcher> dispatcher_;
  bool serving_ = false;
  Status ending_ = Status::ok;
  std::uint32_t ending_told_ = 0;
  std::size_t losses_untold_ = 0;
};

}  // namespace baton::detail

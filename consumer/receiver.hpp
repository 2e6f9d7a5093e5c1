#pragma once

#include <baton/options.hpp>
#include <mutex>

#include "consumer/dispatcher.hpp"

namespace baton::detail {

/// What a Consumer does, in terms of holds.
class Receiver {
 public:
  Receiver(std::shared_ptr<Seat> seat, const ConsumerOptions& options);

  Maybe<Hold> receive(Stream stream, std::size_t most, Timeout timeout);
  void complete(Hold& hold) const;

  /// Throws once the pool has been unmapped.
  [[nodiscard]] std::shared_ptr<Seat> seat() const;
  [[nodiscard]] Backend backend() const { return backend_; }
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] const Birthplace& birthplace() const { return birthplace_; }

 private:
  Maybe<Hold> wait_for_jobs(Stream stream, std::size_t most, Patience& patience);
  void start_serving();

  Birthplace birthplace_;
  Backend backend_;
  int device_;
  bool notify_systemd_;
  std::weak_ptr<Seat> mapped_;

  std::timed_mutex receiving_;  ///< Guards what follows: a seat waits in line once.
  std::shared_ptr<Seat> seat_;  ///< Let go when the channel ends.
  std::optional<Dispatcher> dispatcher_;
  bool serving_ = false;
  Status ending_ = Status::ok;
  Ticker owner_check_{std::chrono::milliseconds{5}};
};

}  // namespace baton::detail

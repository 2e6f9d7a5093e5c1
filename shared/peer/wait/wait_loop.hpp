// How every blocking call waits.
//
// Each is written as a step that never blocks. The step tries once. If it returns
// `Status::timed_out`, it has said in a Retry when to try again. `wait_for` is the only loop around
// such steps, and Alerts and Pollable build on it.
#pragma once

#include <baton/support/clock.hpp>

#include "shared/os/event_count.hpp"
#include "shared/util/backoff.hpp"

namespace baton::detail {

/// How far a wait has got when a step runs.
struct WaitTime {
  Instant now;
  Timeout waited{};
  bool expired = false;  ///< This try is the last, unless the step asks to overrun.
};

/// A step's advice on when to run it again.
class Retry {
 public:
  /// Names the count that is notified when it is worth trying again. Call it before looking for
  /// work, so that no notification is missed.
  void watch(EventCount& wakeup) { watch(wakeup, wakeup.count()); }
  /// The same, with the count as it was read before looking.
  void watch(EventCount& wakeup, std::uint32_t seen) {
    wakeup_ = &wakeup;
    seen_ = seen;
  }
  /// Whether the watched count has been notified since.
  [[nodiscard]] bool notified() const { return wakeup_ != nullptr && wakeup_->count() != seen_; }

  [[nodiscard]] EventCount* watched() const { return wakeup_; }
  [[nodiscard]] Awaiting awaits() const { return what_; }

  /// Says what the step waits for, and gives the status that it must return.
  Status after(Awaiting what) {
    what_ = what;
    return Status::timed_out;
  }
  /// Lets the wait go on past its timeout, for something that the step itself bounds.
  void overrun_if(bool condition) { overruns_ = condition; }

 private:
  friend class Waiter;

  EventCount* wakeup_ = nullptr;
  std::uint32_t seen_ = 0;
  Awaiting what_ = Awaiting::idle;
  bool overruns_ = false;
};

/// The clock and the pauses of one blocking call.
class Waiter {
 public:
  explicit Waiter(Timeout timeout)
      : time_{Clock::now(), {}, timeout <= Timeout::zero()},
        start_{time_.now},
        active_{time_.now},
        deadline_{deadline_after(timeout, time_.now)} {}

  [[nodiscard]] const WaitTime& time() const { return time_; }
  /// Pauses as advised and runs the thread's WaitCheck, or returns false if the time is up.
  bool pause(const Retry& retry);

 private:
  WaitTime time_;
  Instant start_;
  Instant active_;  ///< When a watched count was last notified.
  Instant deadline_;
  Backoff backoff_;
};

inline Status status_of(Status status) { return status; }

template <class T>
Status status_of(const Maybe<T>& result) {
  return result.status();
}

/// Runs `step(time, retry)` until it gives anything but `timed_out`, or until the time is up.
/// A step returns a Status or a Maybe.
template <class Step>
auto wait_for(Timeout timeout, Step step) {
  for (Waiter waiter{timeout};;) {
    Retry retry;
    auto result = step(waiter.time(), retry);
    if (status_of(result) != Status::timed_out || !waiter.pause(retry)) {
      return result;
    }
  }
}

}  // namespace baton::detail

#pragma once

#include <algorithm>
#include <atomic>
#include <baton/support/namespace.hpp>
#include <baton/wait.hpp>
#include <chrono>
#include <thread>

namespace baton::support {

/// CLOCK_MONOTONIC, which all processes of a host share.
using Clock = std::chrono::steady_clock;
/// A moment on that clock.
using Instant = Clock::time_point;

/// Returns the moment `timeout` after `start`. It saturates, so `forever` gives the last moment,
/// and a negative timeout gives `start`.
inline Instant deadline_after(Timeout timeout, Instant start = Clock::now()) {
  return timeout >= Instant::max() - start ? Instant::max()
                                           : start + std::max(timeout, Timeout::zero());
}

/// Calls `attempt` until it returns true, sleeping for `pause` in between. It blocks for up to
/// `timeout`, and returns whether an attempt succeeded.
template <class Attempt>
bool keep_trying(Attempt attempt, Timeout timeout = std::chrono::seconds{2},
                 Timeout pause = std::chrono::milliseconds{1}) {
  for (const Instant deadline = deadline_after(timeout); !attempt();) {
    if (Clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(pause);
  }
  return true;
}

/// Limits an action to once in each period. It is thread-safe.
class Ticker {
 public:
  /// Makes a ticker that is due at once.
  explicit Ticker(Timeout period) : period_{period} {}

  /// Returns true, and starts a new period, if the last period has passed by `now`.
  bool due(Instant now) {
    Instant next = next_.load(std::memory_order_relaxed);
    return now >= next && next_.compare_exchange_strong(next, now + period_);
  }

 private:
  Timeout period_;
  std::atomic<Instant> next_{};
};

}  // namespace baton::support

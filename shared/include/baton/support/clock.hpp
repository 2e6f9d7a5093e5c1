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
using Instant = Clock::time_point;

inline Instant deadline_after(Timeout timeout, Instant start = Clock::now()) {
  return timeout >= Instant::max() - start ? Instant::max()
                                           : start + std::max(timeout, Timeout::zero());
}

/// Repeats `attempt` until it succeeds, and says whether it did in time.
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

/// Says yes at most once in each period. Thread-safe.
class Ticker {
 public:
  explicit Ticker(Timeout period) : period_{period} {}

  bool due(Instant now) {
    Instant next = next_.load(std::memory_order_relaxed);
    return now >= next && next_.compare_exchange_strong(next, now + period_);
  }

 private:
  Timeout period_;
  std::atomic<Instant> next_{};
};

}  // namespace baton::support

#pragma once

#include <algorithm>
#include <atomic>
#include <baton/wait.hpp>
#include <chrono>
#include <cstdint>
#include <thread>

namespace baton::detail {

/// CLOCK_MONOTONIC, which all processes of a host share.
using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;

inline Instant deadline_after(Timeout timeout, Instant start = Clock::now()) {
  return timeout >= Instant::max() - start ? Instant::max()
                                           : start + std::max(timeout, Timeout::zero());
}

inline std::uint64_t to_nanoseconds(Instant instant) {
  return static_cast<std::uint64_t>(instant.time_since_epoch().count());
}

/// The time from `nanoseconds`, which was read from a segment, to `now`; zero if it lies ahead.
inline Timeout time_since(std::uint64_t nanoseconds, Instant now) {
  return Timeout{to_nanoseconds(now) - std::min(nanoseconds, to_nanoseconds(now))};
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

/// Spaces out passes over a long list, so that they cost little for each entry's turn.
class PassBudget {
 public:
  bool allows(std::size_t entries, Instant now) {
    constexpr std::size_t always = 256;
    constexpr Timeout for_each_entry{500};
    if (entries > always && now < next_) {
      return false;
    }
    next_ = now + for_each_entry * entries;
    return true;
  }

 private:
  Instant next_;
};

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

}  // namespace baton::detail

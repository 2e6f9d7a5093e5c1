// Times as the segment stores them, and pacing for passes over long lists.
#pragma once

#include <baton/support/clock.hpp>
#include <cstdint>

namespace baton::detail {

inline std::uint64_t to_nanoseconds(Instant instant) {
  return static_cast<std::uint64_t>(instant.time_since_epoch().count());
}

/// The time from `nanoseconds`, which was read from a segment, to `now`; zero if it lies ahead.
inline Timeout time_since(std::uint64_t nanoseconds, Instant now) {
  return Timeout{to_nanoseconds(now) - std::min(nanoseconds, to_nanoseconds(now))};
}

/// Limits how often a long list is scanned: the longer it is, the longer the pause between passes.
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

/// The shorter of the last two durations, so that a single slow one, such as a first launch, is
/// ignored. One thread at a time adds, and any may read.
class RecentDuration {
 public:
  /// `before_any` stands in for the durations that have not been added yet.
  explicit RecentDuration(Timeout before_any) : last_{before_any}, shorter_{before_any} {}

  void add(Timeout duration) {
    shorter_.store(std::min(duration, std::exchange(last_, duration)), std::memory_order_relaxed);
  }
  [[nodiscard]] Timeout get() const { return shorter_.load(std::memory_order_relaxed); }

 private:
  Timeout last_;
  std::atomic<Timeout> shorter_;
};

}  // namespace baton::detail

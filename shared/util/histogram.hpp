#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <baton/status.hpp>
#include <baton/wait.hpp>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace baton::detail {

/// A histogram of durations from 1 ns to 39 hours, accurate to 1%, in fixed memory. Lock-free.
class Histogram {
 public:
  void add(Timeout duration, std::uint64_t count) {
    const auto value = static_cast<std::uint64_t>(duration.count());
    const auto octave = static_cast<std::size_t>(std::bit_width(value / (2 * steps)));
    const std::size_t bucket = std::min(octave * steps + (value >> octave), counts_.size() - 1);
    counts_[bucket].fetch_add(count, std::memory_order_relaxed);
  }

  /// The buckets that are not empty, shortest first.
  [[nodiscard]] std::vector<LatencyCount> buckets() const {
    std::vector<LatencyCount> filled;
    for (std::size_t bucket = 0; bucket < counts_.size(); ++bucket) {
      if (const std::uint64_t count = counts_[bucket].load(std::memory_order_relaxed); count != 0) {
        const std::size_t octave = std::max<std::size_t>(bucket / steps, 1) - 1;
        const double middle = static_cast<double>(bucket - octave * steps) + 0.5;
        filled.push_back({std::ldexp(middle, static_cast<int>(octave)) / 1000, count});
      }
    }
    return filled;
  }

  /// Zero if nothing was added.
  [[nodiscard]] double quantile_us(double fraction) const {
    const std::vector<LatencyCount> filled = buckets();
    double total = 0;
    for (const LatencyCount& bucket : filled) {
      total += static_cast<double>(bucket.jobs);
    }
    double below = 0;
    for (const LatencyCount& bucket : filled) {
      below += static_cast<double>(bucket.jobs);
      if (below >= fraction * total) {
        return bucket.us;
      }
    }
    return 0;
  }

 private:
  static constexpr std::size_t steps = 64;

  std::array<std::atomic<std::uint64_t>, 42 * steps> counts_;
};

}  // namespace baton::detail

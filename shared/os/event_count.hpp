#pragma once

#include <atomic>
#include <baton/wait.hpp>
#include <cstdint>

namespace baton::detail {

/// A futex in shared memory. It counts no sleepers, so one that dies leaves nothing to repair.
class alignas(128) EventCount {
 public:
  /// Read this before looking for work, and pass it to `wait`.
  [[nodiscard]] std::uint32_t count() const { return word_.load() & ~sleeper; }
  /// Makes a system call only if someone sleeps.
  void notify();
  /// Returns at once if the wakeup has rung since `seen`.
  void wait(std::uint32_t seen, Timeout limit);

 private:
  static constexpr std::uint32_t sleeper = 1;

  std::atomic<std::uint32_t> word_;
};

}  // namespace baton::detail

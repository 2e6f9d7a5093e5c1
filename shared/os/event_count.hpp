#pragma once

#include <atomic>
#include <baton/wait.hpp>
#include <cstdint>

namespace baton::detail {

/// Lets processes sleep until they are notified: a futex in shared memory. It does not count its
/// sleepers, so one that dies leaves nothing to repair.
class alignas(128) EventCount {
 public:
  /// Read this before looking for work, and pass it to `wait`.
  [[nodiscard]] std::uint32_t count() const { return word_.load() & ~sleeper; }
  /// Wakes all sleepers. Makes a system call only if there is one.
  void notify();
  /// Sleeps for at most `limit`. Returns at once if `notify` was called since `count` gave `seen`.
  void wait(std::uint32_t seen, Timeout limit);

 private:
  static constexpr std::uint32_t sleeper = 1;

  std::atomic<std::uint32_t> word_;
};

}  // namespace baton::detail

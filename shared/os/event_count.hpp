#pragma once

#include <atomic>
#include <baton/wait.hpp>
#include <cstdint>

namespace baton::detail {

/// A futex in shared memory. It counts no sleepers, so one that dies leaves nothing to repair.
class alignas(128) Bell {
 public:
  /// Read this before looking for work, and pass it to `sleep`.
  [[nodiscard]] std::uint32_t rings() const { return word_.load() & ~sleeper; }
  /// Makes a system call only if someone sleeps.
  void ring();
  /// Returns at once if the bell has rung since `seen`.
  void sleep(std::uint32_t seen, Timeout limit);

 private:
  static constexpr std::uint32_t sleeper = 1;

  std::atomic<std::uint32_t> word_;
};

}  // namespace baton::detail

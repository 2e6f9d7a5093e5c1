#pragma once

#include <baton/support/clock.hpp>

#include "shared/os/event_count.hpp"

namespace baton::detail {

/// What a waiter is waiting for, which decides how it passes the time.
enum class Awaiting {
  moment,   ///< Something due within microseconds: spin.
  fence,    ///< A GPU wakes no futex: spin, then take ever longer naps.
  wakeup,   ///< A peer's call: spin briefly, then sleep.
  backlog,  ///< Work that another consumer should take: nap, without making peers wake us.
  recall,   ///< Nothing soon: sleep.
};

/// Paces one blocking call. Every sleep is bounded, as the peer that should end it may die.
class Backoff {
 public:
  explicit Backoff(Timeout timeout)
      : now_{Clock::now()}, start_{now_}, active_{now_}, deadline_{deadline_after(timeout, now_)} {}

  [[nodiscard]] Instant now() const { return now_; }
  [[nodiscard]] Timeout waited() const { return now_ - start_; }
  [[nodiscard]] bool expired() const { return now_ >= deadline_; }

  /// Call after sleeping elsewhere: reads the clock, and runs the thread's WaitCheck.
  void resume() {
    now_ = Clock::now();
    WaitCheck::run_if_due(now_);
  }
  /// `seen` is the wakeup's count from before the caller last looked.
  void pause(Awaiting what, EventCount& wakeup, std::uint32_t seen);

 private:
  Instant now_;
  Instant start_;
  Instant active_;  ///< When the wakeup last rang.
  Instant deadline_;
  unsigned spins_ = 0;
};

}  // namespace baton::detail

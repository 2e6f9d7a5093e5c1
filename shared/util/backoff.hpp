// Decides whether a waiting thread spins, yields, naps or sleeps.
#pragma once

#include <baton/wait.hpp>

namespace baton::detail {

/// What a waiter is waiting for, which decides how it passes the time.
enum class Awaiting {
  moment,   ///< Something due within microseconds. It spins.
  fence,    ///< GPU work, which wakes no futex. It spins, and then takes ever longer naps.
  wakeup,   ///< Another peer's call. It spins briefly, and then sleeps until it is woken.
  backlog,  ///< Work that another should take. It naps, without making peers wake it.
  idle,     ///< Nothing soon. It sleeps until it is woken.
  nothing,  ///< As `idle`, for threads of which there may be many. It looks again more rarely.
};

/// One pause between two tries.
struct Pause {
  enum class Kind { spin, yield, nap, sleep_until_woken } kind;
  Timeout limit{};  ///< The longest time, for `nap` and `sleep_until_woken`.
};

/// Chooses the pauses of one wait. Every sleep is bounded, as the peer that should end it may die.
class Backoff {
 public:
  /// `quiet` is the time since the last sign of activity, and `left` the time until the deadline.
  Pause next(Awaiting what, Timeout quiet, Timeout left);

 private:
  unsigned spins_ = 0;
};

}  // namespace baton::detail

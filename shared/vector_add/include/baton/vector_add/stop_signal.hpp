#pragma once

#include <baton/wait.hpp>

namespace baton::vector_add {

/// The longest that a program blocks before it asks `stop_signal` again.
inline constexpr Timeout stop_check_period = std::chrono::milliseconds{100};

/// Turns SIGINT, SIGTERM and SIGHUP into a request to stop.
void catch_stop_signals();
/// The signal that asked this process to stop, or 0.
int stop_signal();

}  // namespace baton::vector_add

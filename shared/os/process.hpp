// Identifies processes and watches them, and removes the files that the CUDA driver leaves behind.
#pragma once

#include <baton/support/exit_watch.hpp>
#include <cstdint>

namespace baton::detail {

/// Identifies one process uniquely. A pid alone would not, as it may be reused.
struct ProcessId {
  std::int64_t pid;
  std::uint64_t start_ticks;
  std::uint64_t pid_namespace;

  bool operator==(const ProcessId&) const = default;
};

enum class ProcessState {
  hidden,  ///< In another PID namespace, or another user's behind `hidepid`.
  running,
  stopped,
  exiting,
  zombie,
  gone,
};

ProcessId this_process();
/// Whether this process can look the other one up by its pid.
bool is_visible(const ProcessId& process);
ProcessState state_of(const ProcessId& process);

/// Watches a process that is visible.
ExitWatch watch_exit(const ProcessId& process);

/// The CUDA driver keeps files in /dev/shm for a process's IPC events, and never removes them. This
/// removes them at exit. It also marks them, so that `remove_abandoned_driver_files` can remove
/// them if the process is killed.
void claim_own_driver_files();
void remove_abandoned_driver_files();

}  // namespace baton::detail

#pragma once

#include <baton/support/exit_watch.hpp>
#include <cstdint>

namespace baton::detail {

/// Names one process for good: its number alone may be reused.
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
/// Whether this process can look the other one up by its number.
bool is_visible(const ProcessId& process);
ProcessState state_of(const ProcessId& process);

/// Watches a process that is visible.
ExitWatch watch_exit(const ProcessId& process);

/// The CUDA driver keeps files in /dev/shm for a process's IPC events, and never removes them. This
/// removes them at exit, and marks them so that `remove_abandoned_driver_files` can after a kill.
void claim_own_driver_files();
void remove_abandoned_driver_files();

}  // namespace baton::detail

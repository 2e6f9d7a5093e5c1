#pragma once

#include <cstdint>

#include "shared/os/descriptor.hpp"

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

/// Empty if there is no such process.
Descriptor open_pidfd(std::int64_t pid);

/// Tells when a process has exited and released all that it had open.
class ExitWatch {
 public:
  /// For a process that is visible.
  explicit ExitWatch(const ProcessId& process);
  explicit ExitWatch(Descriptor pidfd) : pidfd_{std::move(pidfd)} {}

  [[nodiscard]] bool exited() const;

 private:
  Descriptor pidfd_;
};

/// Removes the files that the CUDA driver keeps in /dev/shm for the IPC events that a process made,
/// if that process has ended and no other has its number.
void remove_driver_files(std::int64_t pid);
/// Has them removed when this process exits, which the driver does not do. If it is killed instead,
/// even after closing its channels, `remove_abandoned_driver_files` knows them for Baton's.
void claim_own_driver_files();
void remove_abandoned_driver_files();

}  // namespace baton::detail

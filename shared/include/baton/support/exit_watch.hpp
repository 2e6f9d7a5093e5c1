#pragma once

#include <baton/support/descriptor.hpp>
#include <cstdint>

namespace baton::support {

/// Returns a pidfd for the process, which is empty if there is no such process. Throws `system` for
/// any other failure.
Descriptor open_pidfd(std::int64_t pid);

/// Starts a thread that ends this process as soon as that one has exited, whatever the other
/// threads are doing.
void exit_with(std::int64_t pid);

/// Tells when a process has exited and released all that it had open.
class ExitWatch {
 public:
  /// Watches the process of `pidfd`. An empty one stands for a process that has exited already.
  explicit ExitWatch(Descriptor pidfd) : pidfd_{std::move(pidfd)} {}

  /// Returns whether the process has exited. Does not block.
  [[nodiscard]] bool exited() const;

 private:
  Descriptor pidfd_;
};

}  // namespace baton::support

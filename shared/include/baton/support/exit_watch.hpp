#pragma once

#include <baton/support/descriptor.hpp>
#include <cstdint>

namespace baton::support {

/// Opens a pidfd. It is empty if there is no such process.
Descriptor open_pidfd(std::int64_t pid);

/// Tells when a process has exited and released all that it had open.
class ExitWatch {
 public:
  /// An empty `pidfd` stands for a process that has exited already.
  explicit ExitWatch(Descriptor pidfd) : pidfd_{std::move(pidfd)} {}

  /// Does not block.
  [[nodiscard]] bool exited() const;

 private:
  Descriptor pidfd_;
};

}  // namespace baton::support

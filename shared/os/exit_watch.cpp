#include <poll.h>
#include <sys/syscall.h>

#include <baton/support/exit_watch.hpp>
#include <baton/support/fail.hpp>

#include "shared/os/thread.hpp"

namespace baton::support {

Descriptor open_pidfd(std::int64_t pid) {
  Descriptor pidfd{static_cast<int>(syscall(SYS_pidfd_open, pid, 0))};
  if (!pidfd && errno != ESRCH) {
    fail_errno("cannot watch process ", pid,
               errno == ENOSYS ? " (pidfd_open needs Linux 5.3)" : "");
  }
  return pidfd;
}

void exit_with(std::int64_t pid) {
  detail::start_without_signals([pidfd = open_pidfd(pid)] {
    for (pollfd watched{pidfd.get(), POLLIN, 0}; pidfd && poll(&watched, 1, -1) <= 0;) {
    }
    _exit(1);
  }).detach();
}

bool ExitWatch::exited() const {
  pollfd watched{pidfd_.get(), POLLIN, 0};
  return !pidfd_ || poll(&watched, 1, 0) > 0;
}

}  // namespace baton::support

#include "shared/peer/wait/alerts.hpp"

#include <sys/eventfd.h>

#include <baton/support/fail.hpp>

namespace baton::detail {

Alerts::~Alerts() {
  for (const std::atomic<int>& each : descriptors_) {
    const Descriptor closed{each.load()};
  }
}

void Alerts::interrupt() noexcept {
  const int interrupted_errno = errno;
  raised_.fetch_add(1);
  for (const std::atomic<int>& each : descriptors_) {
    if (const int fd = each.load(); fd >= 0) {
      eventfd_write(fd, 1);
    }
  }
  errno = interrupted_errno;
}

int Alerts::descriptor(Call call) {
  std::atomic<int>& fd = descriptors_[std::to_underlying(call)];
  if (fd.load() < 0) {
    fd.store(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  }
  if (fd.load() < 0) {
    fail_errno("cannot make a descriptor to poll");
  }
  return fd.load();
}

}  // namespace baton::detail

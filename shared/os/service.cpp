// systemd's notification protocol is one datagram to a Unix socket. Speaking it here keeps
// libsystemd out of the wheel and out of users' programs.
#include <sys/socket.h>
#include <sys/un.h>

#include <baton/service.hpp>
#include <baton/support/clock.hpp>
#include <baton/support/descriptor.hpp>
#include <cstdlib>
#include <string>

#include "shared/os/watchdog.hpp"

namespace baton {

namespace {

/// Empty if it is not set.
std::string variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

void notify(std::string_view message) {
  std::string path = variable("NOTIFY_SOCKET");
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() > sizeof(address.sun_path)) {
    return;
  }
  if (path.front() == '@') {
    path.front() = '\0';  // A name in the abstract namespace.
  }
  path.copy(address.sun_path, path.size());
  const auto address_bytes = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  const detail::Descriptor sender{socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)};
  TEMP_FAILURE_RETRY(sendto(sender.get(), message.data(), message.size(), MSG_NOSIGNAL,
                            reinterpret_cast<const sockaddr*>(&address), address_bytes));
}

}  // namespace

Timeout detail::watchdog_period() {
  static const Timeout period = [] {
    // The children of the watched process inherit the variables too.
    const std::string watched = variable("WATCHDOG_PID");
    const bool ours = watched.empty() || watched == std::to_string(getpid());
    const std::string microseconds = ours ? variable("WATCHDOG_USEC") : "";
    return std::chrono::microseconds{std::strtoll(microseconds.c_str(), nullptr, 10)};
  }();
  return period;
}

bool service::supported() noexcept { return true; }

void service::ready(std::string_view status) {
  // A line break would start another assignment.
  notify("READY=1\nSTATUS=" + std::string{status.substr(0, status.find('\n'))});
}

void service::alive() {
  static detail::Ticker ticker{detail::watchdog_period() / 8};
  if (detail::watchdog_period() > Timeout::zero() && ticker.due(detail::Clock::now())) {
    notify("WATCHDOG=1");
  }
}

void service::stopping() { notify("STOPPING=1"); }

}  // namespace baton

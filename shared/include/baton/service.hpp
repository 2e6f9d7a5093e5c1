#pragma once

#include <string_view>

/// Messages to systemd, for `Type=notify` units. The `notify_systemd` options send them for you.
///
/// Each call sends at most one datagram, waits for no reply, and does nothing outside such a unit.
/// They are thread-safe, and report no errors.
namespace baton::service {

/// Returns whether this build can notify systemd, which is always true.
[[nodiscard]] bool supported() noexcept;

/// Reports that the service has started. The first line of `status` shows in `systemctl status`.
void ready(std::string_view status);
/// Feeds the watchdog. It limits its own rate, so you can call it for every job.
void alive();
/// Reports that the service has begun to shut down.
void stopping();

}  // namespace baton::service

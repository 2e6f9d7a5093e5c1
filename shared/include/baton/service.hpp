#pragma once

#include <string_view>

/// Messages to systemd, for `Type=notify` units. Each does nothing outside such a unit.
/// The `notify_systemd` options send them for you. Thread-safe.
namespace baton::service {

/// Always true.
[[nodiscard]] bool supported() noexcept;

void ready(std::string_view status);
/// Feeds the watchdog. Cheap enough to call for every job.
void alive();
void stopping();

}  // namespace baton::service

#include <baton/service.hpp>
#include <string>

#include "shared/clock.hpp"
#include "shared/watchdog.hpp"

#if BATON_WITH_SYSTEMD
#include <systemd/sd-daemon.h>
#endif

namespace baton {

namespace {

void notify([[maybe_unused]] const std::string& message) {
#if BATON_WITH_SYSTEMD
  sd_notify(0, message.c_str());
#endif
}

}  // namespace

Timeout detail::watchdog_period() {
  static const Timeout period = [] {
    std::uint64_t microseconds = 0;
#if BATON_WITH_SYSTEMD
    sd_watchdog_enabled(0, &microseconds);
#endif
    return std::chrono::microseconds{microseconds};
  }();
  return period;
}

bool service::supported() noexcept { return BATON_WITH_SYSTEMD != 0; }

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

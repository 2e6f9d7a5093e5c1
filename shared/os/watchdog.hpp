// Reads the settings of systemd's watchdog.
#pragma once

#include <baton/wait.hpp>

namespace baton::detail {

/// The unit's WatchdogSec, or zero if there is none.
Timeout watchdog_period();

}  // namespace baton::detail

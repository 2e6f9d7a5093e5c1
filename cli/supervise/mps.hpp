#pragma once

#include "cli/supervise/supervisor.hpp"

namespace baton::cli {

/// Puts the plan under an MPS daemon of its own, which starts and ends with it. A process that
/// would silently run without MPS fails instead, and none is killed with work in flight.
void use_mps(LaunchPlan& plan);

}  // namespace baton::cli

#pragma once

#include "cli/commands.hpp"
#include "cli/supervise/supervisor.hpp"

namespace baton::cli {

/// The processes of `baton run`.
LaunchPlan vector_add_plan(const RunOptions& options);

}  // namespace baton::cli

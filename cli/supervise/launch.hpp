#pragma once

#include "cli/commands.hpp"
#include "cli/supervise/supervisor.hpp"

namespace baton::cli {

/// The processes of `baton run`.
Crew vector_add_crew(const RunOptions& options);

}  // namespace baton::cli

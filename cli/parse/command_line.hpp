// The commands of `baton`, the options of each, and the function that each one runs.
#pragma once

namespace baton::cli {

/// Parses the arguments, runs the command that they name, and returns its exit code.
int execute_command_line(int argc, char** argv);

}  // namespace baton::cli

// The entry point of `baton`: turns what a command throws into a message and an exit code.
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <baton/support/fail.hpp>
#include <cstdio>

#include "cli/descriptor_limit.hpp"
#include "cli/parse/command_line.hpp"

namespace {

/// Opens /dev/null for each standard stream that is closed. Otherwise a segment or a pipe would get
/// that descriptor, and the log would be written into it.
void open_standard_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  open_standard_streams();
  baton::cli::raise_descriptor_limit();
  try {
    const int code = baton::cli::execute_command_line(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      baton::support::fail_errno("cannot write the result");
    }
    return code;
  } catch (const std::bad_alloc&) {
    spdlog::error("out of host memory; ask for fewer elements or slots");
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
  }
  return 1;
}

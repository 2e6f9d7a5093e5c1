#include <spdlog/spdlog.h>
#include <unistd.h>

#include "cli/commands.hpp"
#include "cli/job/tally.hpp"
#include "shared/os/segment_file.hpp"
#include "shared/vector_add/stop_signal.hpp"

namespace baton::cli {

int consume(const vector_add::WorkerOptions& options, bool json) {
  vector_add::catch_stop_signals();
  detail::require_valid_name(options.channel);
  const auto done = run_worker(options, [&](const vector_add::WorkDone& so_far) {
    send_tally(options.channel, options.socket, {Role::subscriber, 0, so_far.jobs, so_far.wrong});
  });
  spdlog::info("did {} jobs", done.jobs);
  if (json) {
    fmt::print("{{\"pid\":{},\"jobs\":{}}}\n", getpid(), done.jobs);
  }
  if (done.wrong != 0) {
    spdlog::error("{} buffers were wrong or missing", done.wrong);
  }
  return done.wrong == 0 ? 0 : 1;
}

}  // namespace baton::cli

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <baton/admin.hpp>
#include <baton/vector_add/stop_signal.hpp>

#include "cli/commands.hpp"
#include "cli/job/tally.hpp"

namespace baton::cli {

int consume(const vector_add::WorkerOptions& options, bool json) {
  vector_add::catch_stop_signals();
  require_valid_name(options.channel);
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

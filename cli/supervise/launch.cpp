// `baton run` and `baton launch`: two plans for one supervisor.
#include "cli/supervise/launch.hpp"

#include <spdlog/spdlog.h>

#include <baton/admin.hpp>
#include <baton/status.hpp>
#include <baton/support/fail.hpp>

#include "cli/job/tally.hpp"
#include "cli/supervise/mps.hpp"

namespace baton::cli {

namespace {

Program shell_program(const std::string& command, const std::string& label, bool prefixed) {
  // The shell gets the signals too. It must outlive the command, and end with its exit code.
  Program program{"/bin/sh",
                  {"sh", "-c", "trap 'exit $?' INT TERM HUP QUIT; trap : USR1 USR2; " + command}};
  if (prefixed) {
    program.filter = [label](int /*stream*/, std::string_view line) {
      return fmt::format("[{}] {}\n", label, line);
    };
  }
  return program;
}

}  // namespace

LaunchPlan vector_add_plan(const RunOptions& options) {
  const auto half = [&](Arguments command, const Arguments& given) {
    command.insert(command.end(), given.begin(), given.end());
    return baton_program(std::move(command));
  };
  LaunchPlan plan{
      half({"produce", options.name}, options.producer_arguments), {}, options.max_restarts};
  for (std::size_t stage = 0; stage < options.stages; ++stage) {
    plan.consumers.insert(
        plan.consumers.end(), options.consumers,
        half({"consume", options.name, "--stay", "--quiet", fmt::format("--stage={}", stage)},
             options.consumer_arguments));
  }
  for (std::size_t rank = 1; rank < options.producers; ++rank) {
    Program& client = plan.clients.emplace_back(
        half({"produce", options.name, "--attach", fmt::format("--rank={}", rank)},
             options.producer_arguments));
    // The first producer reports for all.
    client.filter = [](int stream, std::string_view line) {
      return stream == STDERR_FILENO ? fmt::format("{}\n", line) : "";
    };
  }
  plan.consumers_stay = true;
  plan.clean_up = [name = options.name] {
    try {
      remove_abandoned_files();
      remove_if_dead(name);
      remove_if_dead(tally_name(name));
    } catch (const Error& error) {
      spdlog::warn("{}", error.what());
    }
  };
  return plan;
}

int run(const RunOptions& options) {
  if (const std::size_t peers = options.consumers * options.stages + options.producers - 1;
      peers > limits::peers) {
    support::fail(ErrorCode::invalid_argument, "a channel has at most ", limits::peers,
                  " peers, not ", peers, "; lower --consumers, --stages or --producers");
  }
  // Check the name here too, or our consumers would take another owner's jobs.
  require_free_name(options.name);
  LaunchPlan plan = vector_add_plan(options);
  if (options.mps) {
    use_mps(plan);
  }
  return supervise(plan);
}

int launch(const LaunchOptions& options) {
  LaunchPlan plan{shell_program(options.producer, "producer", !options.no_prefix),
                  {},
                  options.max_restarts,
                  options.restart_producer};
  for (std::size_t rank = 0; rank < options.consumers; ++rank) {
    plan.consumers.push_back(
        shell_program(options.consumer, fmt::format("consumer {}", rank), !options.no_prefix));
    plan.consumers.back().environment = {fmt::format("BATON_RANK={}", rank)};
  }
  plan.clean_up = [mark = mark_new_channels()] {
    remove_abandoned_files();
    remove_dead_channels(mark);
  };
  plan.stop_timeout = duration_cast<Timeout>(vector_add::Seconds{options.stop_seconds});
  if (options.mps) {
    use_mps(plan);
  }
  return supervise(plan);
}

}  // namespace baton::cli

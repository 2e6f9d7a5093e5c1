// `baton status` and `baton clean`. Neither starts CUDA.
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <baton/admin.hpp>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <thread>

#include "cli/commands.hpp"
#include "cli/inspect/status_formats.hpp"
#include "cli/suggestions.hpp"

namespace baton::cli {

namespace {

using namespace std::chrono_literals;

/// The channels that one look found, and those that it could not read.
struct Survey {
  std::vector<Observation> observations;
  std::vector<std::string> problems;
  std::vector<std::string> unseen;  ///< The channels that are absent or unreadable.

  void add_problem(const std::string& name, std::string problem) {
    unseen.push_back(name);
    problems.push_back(std::move(problem));
  }
};

/// Rates are taken since `before`.
Survey take_survey(const StatusOptions& options, const Survey& before) {
  Survey survey;
  for (const std::string& name :
       options.wants_one() ? std::vector{options.name.value_or("")} : list_channels()) {
    try {
      if (auto channel = inspect(name, options.socket)) {
        survey.observations.push_back({std::move(*channel)});
      } else if (!options.socket.empty()) {
        survey.add_problem(name, "no owner listens at " + support::printable(options.socket));
      } else if (options.name) {
        const std::string hint = did_you_mean(name, list_channels());
        survey.add_problem(
            name, fmt::format("there is no channel \"{}\"{}", name,
                              hint.empty() ? "; `baton status` lists those that exist" : hint));
      }
    } catch (const Error& error) {
      survey.add_problem(name, error.what());
    }
  }
  for (auto& [now, rate] : survey.observations) {
    for (const auto& [then, old_rate] : before.observations) {
      if (then.name == now.name && then.owner.pid == now.owner.pid && then.age < now.age) {
        rate = static_cast<double>(now.jobs.done - then.jobs.done) /
               std::chrono::duration<double>{now.age - then.age}.count();
      }
    }
  }
  return survey;
}

void print(const Survey& survey, const StatusOptions& options) {
  for (const std::string& problem : survey.problems) {
    spdlog::error("{}", problem);
  }
  if (options.prometheus) {
    print_status_prometheus(survey.observations, survey.unseen);
  } else if (survey.observations.empty() && options.wants_one()) {
    return;
  } else if (options.json) {
    print_status_json(survey.observations, options.wants_one());
  } else {
    print_status_text(survey.observations);
  }
}

}  // namespace

int status(const StatusOptions& options) {
  if (options.name) {
    require_valid_name(*options.name);
  }
  if (options.watch) {
    vector_add::catch_stop_signals();  // As PID 1, it would otherwise ignore them.
  }
  Survey survey = take_survey(options, {});
  if (!options.prometheus && !survey.observations.empty()) {
    std::this_thread::sleep_for(100ms);
    survey = take_survey(options, survey);
  }
  for (; options.watch && std::ferror(stdout) == 0; survey = take_survey(options, survey)) {
    if (isatty(STDOUT_FILENO) != 0 && !options.json) {
      fmt::print("\x1b[H\x1b[2J");
      std::fflush(stdout);
    }
    print(survey, options);
    std::fflush(stdout);
    if (support::keep_trying([] { return vector_add::stop_signal() != 0; }, 1s,
                             vector_add::stop_check_period)) {
      return exit_code_for_signal(vector_add::stop_signal());
    }
  }
  print(survey, options);
  const bool all_alive = std::ranges::all_of(
      survey.observations, [](const Observation& seen) { return seen.channel.owner_alive; });
  return all_alive && survey.problems.empty() ? 0 : 1;
}

int clean(const std::optional<std::string>& name) {
  remove_abandoned_files();
  int code = 0;
  for (const std::string& channel : name ? std::vector{*name} : list_channels()) {
    try {
      if (remove_if_dead(channel)) {
        fmt::print("removed {}\n", channel);
      } else if (std::ranges::count(list_channels(), channel) != 0) {
        spdlog::info("kept \"{}\": its owner lives", channel);
      }
    } catch (const Error& error) {
      spdlog::error("{}", error.what());
      code = 1;
    }
  }
  return code;
}

}  // namespace baton::cli

#pragma once

#include <baton/wait.hpp>

#include "cli/supervise/child.hpp"

namespace baton::cli {

/// The processes that `supervise` runs, and how it treats them.
struct LaunchPlan {
  Program producer;
  std::vector<Program> consumers;
  std::size_t max_restarts = 0;
  bool restart_producer = false;
  /// The consumers never end by themselves: any exit is a failure to restart from, and only the
  /// producer's exit code counts.
  bool consumers_stay = false;
  /// Further producers. They end by themselves, and are otherwise treated as consumers.
  std::vector<Program> clients = {};
  Timeout stop_timeout = std::chrono::seconds{15};
  Timeout time_limit = forever;
  /// Runs before the first process starts.
  std::function<void()> set_up = [] {};
  BeforeSignal before_signal = [](int, int) {};
  /// If the launcher is killed, the kernel sends its children no signal of its own.
  bool only_the_reaper_signals = false;
  /// Runs after the last process has ended, even if the launcher was killed.
  std::function<void()> clean_up = [] {};
};

/// Runs the plan until its producer ends, restarting what fails. A stop signal goes to the producer
/// first, so that it can drain, and a second one kills all. Returns the exit code for the whole.
int supervise(const LaunchPlan& plan);

}  // namespace baton::cli

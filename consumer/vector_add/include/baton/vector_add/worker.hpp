#pragma once

#include <baton/options.hpp>
#include <baton/vector_add/adder.hpp>
#include <functional>
#include <string>

namespace baton::vector_add {

struct WorkerOptions {
  std::string channel;
  std::string socket;
  std::size_t stage = 0;
  KernelChoice kernel;
  std::chrono::microseconds work{};  ///< Slept for each job, standing in for CPU work.
  std::size_t max_held = limits::slots;
  Seconds drain{};    ///< After a stop signal, how long to go on while jobs keep coming.
  bool stay = false;  ///< Wait for the next owner after a clean close too.
};

struct WorkDone {
  std::uint64_t jobs = 0;
  std::uint64_t wrong = 0;  ///< Only a reader of a broadcast can tell.
};

using OnFinished = std::function<void(const WorkDone&)>;

/// The vector-add consumer. A job of shape [n] gets the constant "b" added to it; in one of shape
/// [2, n] the second row is added to the first. On a broadcast it checks every buffer instead, and
/// calls `on_finished` when the producers have finished. It outlives owners that die, and returns
/// when the channel closes or a stop signal comes.
WorkDone run_worker(const WorkerOptions& options, const OnFinished& on_finished);

}  // namespace baton::vector_add

#pragma once

#include <baton/options.hpp>
#include <string>

#include "consumer/vector_add/adder.hpp"

namespace baton::vector_add {

struct WorkerOptions {
  std::string channel;
  KernelChoice kernel;
  std::chrono::microseconds work{};  ///< Slept for each job, standing in for CPU work.
  std::size_t max_held = limits::slots;
  Seconds drain{};    ///< After a stop signal, how long to go on while jobs keep coming.
  bool stay = false;  ///< Wait for the next owner after a clean close too.
};

/// The vector-add consumer. A job of shape [n] gets the constant "b" added to it; in one of shape
/// [2, n] the second row is added to the first. Outlives owners that die, and returns the number of
/// jobs done when the channel closes or a stop signal comes.
std::uint64_t run_worker(const WorkerOptions& options);

}  // namespace baton::vector_add

// How every benchmark program starts its processes.
#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <vector>

namespace baton::bench {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using Words = std::vector<std::string>;

/// Zeroed memory that processes forked later share.
template <class T>
T* map_shared(std::size_t count = 1) {
  return static_cast<T*>(
      mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
}

/// Runs `body(rank)` in each of `count` children, and returns their pids. Call it before CUDA
/// starts, or they could not use CUDA. All end if this process outlives `time` by a minute.
template <class Body>
std::vector<int> start_children(std::size_t count, Seconds time, Body body) {
  std::vector<int> pids;
  for (std::size_t rank = 0; rank < count; ++rank) {
    if (pids.emplace_back(fork()) == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      body(rank);
      std::exit(0);
    }
  }
  alarm(static_cast<unsigned>(time.count()) + 60);
  return pids;
}

inline void wait_for_children() {
  while (wait(nullptr) > 0) {
  }
}

inline void require(bool condition, const char* rule) {
  if (!condition) {
    throw std::invalid_argument{rule};
  }
}

/// Returns what `body(arguments)` does, or 1 after printing what it throws.
template <class Body>
int run_main(int argc, char** argv, Body body) {
  try {
    return body(Words{argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}

}  // namespace baton::bench

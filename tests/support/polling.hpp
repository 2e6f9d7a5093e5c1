#pragma once

#include <poll.h>

#include "tests/support/processes.hpp"

namespace baton::test {

inline bool is_readable(int fd, std::chrono::milliseconds limit = 0ms) {
  pollfd watched{fd, POLLIN, 0};
  return poll(&watched, 1, static_cast<int>(limit.count())) == 1;
}

inline bool becomes_readable(int fd) { return is_readable(fd, 30s); }

/// Long enough for the descriptor's thread to look more than once.
inline bool stays_quiet(int fd) { return !is_readable(fd, 250ms); }

}  // namespace baton::test

#include "cli/descriptor_limit.hpp"

#include <sys/resource.h>

#include <optional>

namespace baton::cli {

namespace {

/// The limits as they were at the first call.
const std::optional<rlimit>& original_limit() {
  static const auto original = []() -> std::optional<rlimit> {
    rlimit limit{};
    return getrlimit(RLIMIT_NOFILE, &limit) == 0 ? std::optional{limit} : std::nullopt;
  }();
  return original;
}

}  // namespace

void raise_descriptor_limit() {
  if (const auto& original = original_limit()) {
    const rlimit raised{original->rlim_max, original->rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
  }
}

void restore_descriptor_limit() {
  if (const auto& original = original_limit()) {
    setrlimit(RLIMIT_NOFILE, &*original);
  }
}

}  // namespace baton::cli

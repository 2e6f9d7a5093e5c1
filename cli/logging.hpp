#pragma once

#include <string>

namespace baton::cli {

/// Sends spdlog's messages to stderr, one line each: with a time and `role` for a person, or with a
/// priority for the journal.
void start_logging(const std::string& role, bool quiet);

}  // namespace baton::cli

#pragma once

#include <spdlog/formatter.h>

#include <memory>
#include <string>

namespace baton::cli {

/// One line for each message: with a time and the logger's name for a person, or with a priority
/// for the journal.
std::unique_ptr<spdlog::formatter> make_log_formatter();

/// Sends spdlog's messages to stderr, under the name `role`.
void start_logging(const std::string& role, bool quiet);

}  // namespace baton::cli

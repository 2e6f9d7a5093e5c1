#include "cli/logging.hpp"

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>
#include <unistd.h>

#include <baton/support/fail.hpp>
#include <cstdlib>

namespace baton::cli {

namespace {

class PlainMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    line.append(support::printable({message.payload.data(), message.payload.size()}));
  }
  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<PlainMessage>();
  }
};

class SyslogPriority final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& line) override {
    constexpr std::string_view by_level = "7764327";
    line.push_back(by_level.at(message.level));
  }
  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<SyslogPriority>();
  }
};

bool stderr_is_journal() {
  const char* journal = std::getenv("JOURNAL_STREAM");
  struct stat info{};
  return journal != nullptr && fstat(STDERR_FILENO, &info) == 0 &&
         journal == fmt::format("{}:{}", info.st_dev, info.st_ino);
}

}  // namespace

std::unique_ptr<spdlog::formatter> make_log_formatter() {
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<PlainMessage>('*').add_flag<SyslogPriority>('~');
  // On a terminal a message replaces the progress bar.
  const std::string clear_line = isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
  formatter->set_pattern(stderr_is_journal() ? "<%~>%*" : clear_line + "%T.%e %n[%P] %l: %*");
  return formatter;
}

void start_logging(const std::string& role, bool quiet) {
  auto logger =
      std::make_shared<spdlog::logger>(role, std::make_shared<spdlog::sinks::stderr_sink_mt>());
  logger->set_formatter(make_log_formatter());
  logger->set_level(quiet ? spdlog::level::warn : spdlog::level::info);
  spdlog::set_default_logger(std::move(logger));
}

}  // namespace baton::cli

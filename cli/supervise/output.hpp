#pragma once

#include <poll.h>
#include <spdlog/fwd.h>

#include <memory>
#include <string_view>
#include <thread>
#include <vector>

namespace baton::cli {

/// The launcher's stdout and stderr, and its log for as long as this lives. Threads do the writing,
/// so a reader that has stalled never keeps the launcher from its signals and its children.
class Output {
 public:
  /// The threads inherit the caller's blocked signals.
  Output();
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  /// Drops what is still unwritten.
  ~Output();

  /// Queues whole lines for `stream`, which is STDOUT_FILENO or STDERR_FILENO.
  void write(int stream, std::string_view lines) const;
  /// Whether more should be queued. An `urgent` writer may go on into a reserve.
  [[nodiscard]] bool has_room(int stream, bool urgent) const;
  [[nodiscard]] std::size_t unwritten_bytes() const;
  /// The errno with which writing to stdout failed, or 0. After a failure, lines are dropped.
  [[nodiscard]] int stdout_error() const;

  /// Sleeps until one of `others` is ready, a queue has shrunk, or the time is up.
  void wait(std::vector<pollfd> others, int milliseconds) const;

 private:
  class Queue;
  class LogSink;

  [[nodiscard]] Queue& queue(int stream) const;

  /// For stdout and stderr, or one for both if they are the same file.
  std::vector<std::shared_ptr<Queue>> queues_;
  std::vector<std::thread> writers_;
  std::shared_ptr<spdlog::logger> direct_log_;
};

}  // namespace baton::cli

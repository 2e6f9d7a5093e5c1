#include "cli/supervise/output.hpp"

#include <spdlog/sinks/base_sink.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>

#include <atomic>
#include <baton/support/descriptor.hpp>
#include <baton/support/fail.hpp>
#include <climits>
#include <condition_variable>

#include "cli/logging.hpp"

namespace baton::cli {

namespace {

constexpr std::size_t usual_bytes = std::size_t{64} << 10;
constexpr std::size_t reserve_bytes = std::size_t{8} << 20;

/// The first lines of `text`. A pipe keeps PIPE_BUF bytes together, so another writer to the same
/// pipe cannot cut into them.
std::string_view first_lines(std::string_view text) {
  const std::size_t last = text.rfind('\n', PIPE_BUF - 1);
  return text.substr(0, last == std::string_view::npos ? PIPE_BUF : last + 1);
}

bool is_same_file(int first, int second) {
  struct stat one{};
  struct stat other{};
  return fstat(first, &one) == 0 && fstat(second, &other) == 0 && one.st_dev == other.st_dev &&
         one.st_ino == other.st_ino;
}

}  // namespace

/// The text that waits for one file.
class Output::Queue {
 public:
  explicit Queue(int stream) : stream_{stream}, progress_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
    if (!progress_) {
      support::fail_errno("cannot watch the output");
    }
  }

  void push(std::string_view text) {
    const std::scoped_lock lock{mutex_};
    waiting_ += text;
    unwritten_ += text.size();
    changed_.notify_one();
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_one();
  }

  [[nodiscard]] std::size_t unwritten() const { return unwritten_; }
  [[nodiscard]] int error() const { return error_; }
  /// An eventfd that counts the batches written.
  [[nodiscard]] int progress() const { return progress_.get(); }

  void write_until_closed() {
    for (std::string batch; !(batch = next_batch()).empty();) {
      for (std::string_view rest = batch; !rest.empty();) {
        const std::size_t written = error_ == 0 ? write_some(first_lines(rest)) : rest.size();
        rest.remove_prefix(written);
        unwritten_ -= written;
      }
      eventfd_write(progress_.get(), 1);
    }
  }

 private:
  std::string next_batch() {
    std::unique_lock lock{mutex_};
    changed_.wait(lock, [&] { return closed_ || !waiting_.empty(); });
    return std::exchange(waiting_, {});
  }

  std::size_t write_some(std::string_view text) {
    const ssize_t written = ::write(stream_, text.data(), text.size());
    if (written < 0 && errno == EAGAIN) {
      // Another process that has the file made it non-blocking.
      pollfd writable{stream_, POLLOUT, 0};
      poll(&writable, 1, -1);
    } else if (written < 0 && errno != EINTR) {
      error_ = errno;
    }
    return static_cast<std::size_t>(std::max<ssize_t>(written, 0));
  }

  int stream_;
  support::Descriptor progress_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::string waiting_;
  bool closed_ = false;
  std::atomic<std::size_t> unwritten_ = 0;
  std::atomic<int> error_ = 0;
};

class Output::LogSink final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit LogSink(const Output& output) : base_sink{make_log_formatter()}, output_{output} {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    if (output_.has_room(STDERR_FILENO, true)) {
      spdlog::memory_buf_t line;
      formatter_->format(message, line);
      output_.write(STDERR_FILENO, {line.data(), line.size()});
    }
  }
  void flush_() override {}

  const Output& output_;
};

Output::Output() : direct_log_{spdlog::default_logger()} {
  queues_.push_back(std::make_shared<Queue>(STDOUT_FILENO));
  if (!is_same_file(STDOUT_FILENO, STDERR_FILENO)) {
    queues_.push_back(std::make_shared<Queue>(STDERR_FILENO));
  }
  for (const auto& queue : queues_) {
    writers_.emplace_back(&Queue::write_until_closed, queue);
  }
  const auto queued_log = direct_log_->clone(direct_log_->name());
  queued_log->sinks() = {std::make_shared<LogSink>(*this)};
  spdlog::set_default_logger(queued_log);
}

Output::~Output() {
  spdlog::set_default_logger(direct_log_);
  for (std::size_t index = 0; index < queues_.size(); ++index) {
    queues_[index]->close();
    // A writer that is stuck in a write is detached, and ends with the process.
    queues_[index]->unwritten() == 0 ? writers_[index].join() : writers_[index].detach();
  }
}

Output::Queue& Output::queue(int stream) const {
  return stream == STDOUT_FILENO ? *queues_.front() : *queues_.back();
}

void Output::write(int stream, std::string_view lines) const { queue(stream).push(lines); }

bool Output::has_room(int stream, bool urgent) const {
  return queue(stream).unwritten() < (urgent ? reserve_bytes : usual_bytes);
}

std::size_t Output::unwritten_bytes() const {
  std::size_t bytes = 0;
  for (const auto& queue : queues_) {
    bytes += queue->unwritten();
  }
  return bytes;
}

int Output::stdout_error() const { return queue(STDOUT_FILENO).error(); }

void Output::wait(std::vector<pollfd> others, int milliseconds) const {
  for (const auto& queue : queues_) {
    others.push_back({queue->progress(), POLLIN, 0});
  }
  poll(others.data(), others.size(), milliseconds);
  for (const auto& queue : queues_) {
    eventfd_t batches = 0;
    eventfd_read(queue->progress(), &batches);
  }
}

}  // namespace baton::cli

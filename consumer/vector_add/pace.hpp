#pragma once

#include <baton/support/clock.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <baton/vector_add/worker.hpp>
#include <thread>

namespace baton::vector_add {

/// How much a worker takes at once, how long it takes over it, and when it stops.
class Pace {
 public:
  explicit Pace(const WorkerOptions& options) : work_{options.work}, drain_{options.drain} {}

  /// Whether the worker should go on. `busy` says that the last wait gave jobs.
  bool goes_on(bool busy) {
    if (stop_signal() == 0) {
      return true;
    }
    const auto now = support::Clock::now();
    stopping_since_ = std::min(stopping_since_, now);
    return busy && now - stopping_since_ < drain_;
  }

  /// Small enough that a stop signal is answered soon, and the watchdog is fed.
  [[nodiscard]] std::size_t batch_limit() const {
    constexpr std::chrono::milliseconds longest_batch{250};
    return work_.count() == 0
               ? limits::batch
               : std::max<std::size_t>(1, static_cast<std::size_t>(longest_batch / work_));
  }

  void do_cpu_work(std::size_t jobs) const {
    for (std::size_t job = 0; job < jobs && work_.count() != 0; ++job) {
      std::this_thread::sleep_for(work_);
    }
  }

 private:
  std::chrono::microseconds work_;
  Seconds drain_;
  support::Instant stopping_since_ = support::Instant::max();
};

}  // namespace baton::vector_add

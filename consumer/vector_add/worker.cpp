#include "consumer/vector_add/worker.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/service.hpp>
#include <optional>
#include <thread>

#include "shared/clock.hpp"
#include "shared/vector_add/pattern.hpp"
#include "shared/vector_add/stop_signal.hpp"

namespace baton::vector_add {

namespace {

/// One consumer's time with one owner.
class Shift {
 public:
  Shift(Consumer consumer, const WorkerOptions& options)
      : options_{options},
        bench_{Workbench::open({consumer.backend(), consumer.device()})},
        adder_{Adder::make(consumer.backend(), bench_->stream(), options.kernel)},
        consumer_{std::move(consumer)} {
    if (consumer_.has_constant(addend_name)) {
      addend_ = consumer_.constant(addend_name);
      if (is_addable(addend_->tensor().dtype())) {
        adder_->prepare(addend_->tensor().dtype());
      }
    }
  }

  /// Returns why it ended; `ok` for a stop signal.
  Status work(std::uint64_t& jobs_done) {
    bool busy = false;
    while (stop_signal() == 0 || (busy && may_drain())) {
      auto jobs = consumer_.receive_batch(bench_->stream(), batch_limit(), stop_check_period);
      busy = static_cast<bool>(jobs);
      if (busy) {
        jobs_done += jobs->size();
        serve(*jobs);
        consumer_.complete(std::move(*jobs));
      } else if (jobs.status() != Status::timed_out) {
        return jobs.status();
      }
    }
    return Status::ok;
  }

 private:
  static bool is_addable(DType dtype) { return std::ranges::count(element_types, dtype) != 0; }

  bool may_drain() {
    const auto now = detail::Clock::now();
    stopping_since_ = std::min(stopping_since_, now);
    return now - stopping_since_ < options_.drain;
  }

  /// Small enough that a stop signal is answered soon, and the watchdog is fed.
  [[nodiscard]] std::size_t batch_limit() const {
    constexpr std::chrono::milliseconds longest_batch{250};
    return options_.work.count() == 0
               ? limits::batch
               : std::max<std::size_t>(1, static_cast<std::size_t>(longest_batch / options_.work));
  }

  void serve(const JobBatch& jobs) {
    if (options_.work.count() != 0) {
      for (std::size_t job = 0; job < jobs.size(); ++job) {
        std::this_thread::sleep_for(options_.work);
      }
    }
    // Neighbours that are described alike share a launch.
    for (std::size_t first = 0, end = 0; first < jobs.size(); first = end) {
      const TensorInfo tensor = jobs[first].tensor();
      while (++end < jobs.size() && jobs[end].tensor() == tensor) {
      }
      if (auto addition = plan(tensor)) {
        addition->jobs = jobs.table(first, end - first);
        adder_->add(tensor.dtype(), *addition);
        continue;
      }
      for (std::size_t job = first; job < end; ++job) {
        jobs[job].fail(
            "vector add takes float16/32/64 or int32/64, either of shape [n] with a constant \"b\" "
            "like it, or of shape [2, n] with rows a multiple of 16 bytes apart");
      }
    }
  }

  [[nodiscard]] std::optional<Addition> plan(const TensorInfo& tensor) const {
    const auto shape = tensor.shape();
    if (!is_addable(tensor.dtype()) || shape.empty() || tensor.strides().back() != 1) {
      return std::nullopt;
    }
    const auto elements = static_cast<std::size_t>(shape.back());
    if (shape.size() == 1 && addend_ && addend_->tensor() == tensor) {
      return Addition{{}, elements, addend_->data(), 0};
    }
    const auto row = static_cast<std::size_t>(tensor.strides().front());
    const std::size_t row_bytes = row * size_of(tensor.dtype());
    if (shape.size() == 2 && shape.front() == 2 && row >= elements && row_bytes % 16 == 0) {
      return Addition{{}, elements, nullptr, row_bytes};
    }
    return std::nullopt;
  }

  const WorkerOptions& options_;
  std::unique_ptr<Workbench> bench_;
  std::unique_ptr<Adder> adder_;
  Consumer consumer_;
  std::optional<Constant> addend_;
  detail::Instant stopping_since_ = detail::Instant::max();
};

}  // namespace

std::uint64_t run_worker(const WorkerOptions& options) {
  const ConsumerOptions seat{.max_held = options.max_held, .notify_systemd = true};
  std::uint64_t jobs_done = 0;
  spdlog::info("waiting for channel \"{}\"", options.channel);
  while (stop_signal() == 0) {
    auto consumer = Consumer::attach(options.channel, seat, stop_check_period);
    if (!consumer) {
      continue;
    }
    spdlog::info("attached to \"{}\" ({})", options.channel, to_string(consumer->backend()));
    const Status ending = Shift{*std::move(consumer), options}.work(jobs_done);
    if (ending == Status::owner_lost) {
      spdlog::warn("the owner of \"{}\" died; waiting for the next", options.channel);
    } else if (ending == Status::closed && options.stay) {
      spdlog::info("\"{}\" was closed; waiting for its next owner", options.channel);
    } else {
      break;
    }
  }
  service::stopping();
  return jobs_done;
}

}  // namespace baton::vector_add

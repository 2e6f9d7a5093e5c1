#include <spdlog/spdlog.h>

#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/service.hpp>
#include <baton/status.hpp>
#include <baton/support/fail.hpp>
#include <baton/vector_add/pattern.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <baton/vector_add/worker.hpp>
#include <optional>
#include <thread>

#include "consumer/vector_add/pace.hpp"
#include "consumer/vector_add/reader.hpp"

namespace baton::vector_add {

namespace {

/// Does the jobs of one owner's channel.
class Worker {
 public:
  Worker(Consumer consumer, const WorkerOptions& options)
      : pace_{options},
        context_{StreamContext::open({consumer.backend(), consumer.device()})},
        adder_{Adder::make(consumer.backend(), context_->stream(), options.kernel)},
        consumer_{std::move(consumer)} {
    if (consumer_.has_constant(addend_name)) {
      addend_ = consumer_.constant(addend_name);
      if (is_addable(addend_->tensor().dtype())) {
        adder_->prepare(addend_->tensor().dtype());
      }
    }
  }

  /// Returns why it ended; `ok` for a stop signal.
  Status work(WorkDone& done) {
    for (bool busy = false; pace_.goes_on(busy);) {
      auto jobs =
          consumer_.receive_batch(context_->stream(), pace_.batch_limit(), stop_check_period);
      busy = static_cast<bool>(jobs);
      if (busy) {
        done.jobs += jobs->size();
        pace_.do_cpu_work(jobs->size());
        serve(*jobs);
        consumer_.complete(std::move(*jobs));
      } else if (jobs.status() == Status::closed || jobs.status() == Status::owner_lost) {
        return jobs.status();
      }
    }
    return Status::ok;
  }

 private:
  static bool is_addable(DType dtype) { return std::ranges::count(element_types, dtype) != 0; }

  void serve(const JobBatch& jobs) {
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

  Pace pace_;
  std::unique_ptr<StreamContext> context_;
  std::unique_ptr<Adder> adder_;
  Consumer consumer_;
  std::optional<Constant> addend_;
};

/// Works for one owner, and returns why that ended; `timed_out` if there was none.
Status work_for_one_owner(const WorkerOptions& options, const OnFinished& on_finished,
                          WorkDone& done) {
  // A stopped owner may be continued, or replaced.
  const auto channel =
      support::unless_timed_out([&] { return inspect(options.channel, options.socket); });
  if (!channel || !channel->owner_alive) {
    service::alive();
    std::this_thread::sleep_for(std::chrono::milliseconds{20});
    return Status::timed_out;
  }
  const auto attached = [&] {
    spdlog::info("attached to \"{}\" ({})", options.channel, to_string(channel->backend));
  };
  if (channel->broadcast) {
    auto subscriber = Subscriber::attach(
        options.channel,
        {.max_held = options.max_held, .notify_systemd = true, .socket = options.socket},
        Timeout{});
    if (subscriber) {
      attached();
    }
    return subscriber ? read_broadcast(*std::move(subscriber), options, on_finished, done)
                      : Status::timed_out;
  }
  auto consumer = Consumer::attach(options.channel,
                                   {.max_held = options.max_held,
                                    .stage = options.stage,
                                    .notify_systemd = true,
                                    .socket = options.socket},
                                   Timeout{});
  if (consumer) {
    attached();
  }
  return consumer ? Worker{*std::move(consumer), options}.work(done) : Status::timed_out;
}

}  // namespace

WorkDone run_worker(const WorkerOptions& options, const OnFinished& on_finished) {
  WorkDone done;
  spdlog::info("waiting for channel \"{}\"{}", options.channel,
               options.socket.empty() ? "" : " at " + support::printable(options.socket));
  while (stop_signal() == 0) {
    const Status ending = work_for_one_owner(options, on_finished, done);
    if (ending == Status::owner_lost) {
      spdlog::warn("the owner of \"{}\" died; waiting for the next", options.channel);
    } else if (ending == Status::closed && options.stay) {
      spdlog::info("\"{}\" was closed; waiting for its next owner", options.channel);
    } else if (ending != Status::timed_out) {
      break;
    }
  }
  service::stopping();
  return done;
}

}  // namespace baton::vector_add

#include <spdlog/spdlog.h>

#include <baton/admin.hpp>
#include <baton/service.hpp>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <baton/vector_add/feeder.hpp>
#include <baton/vector_add/file_workload.hpp>
#include <baton/vector_add/pattern.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <random>

#include "cli/job/channel_setup.hpp"
#include "cli/job/explain.hpp"
#include "cli/job/mixed_jobs.hpp"
#include "cli/job/report.hpp"
#include "cli/job/tally.hpp"

namespace baton::cli {

namespace {

using namespace vector_add;
using namespace std::chrono_literals;
using support::Clock;

/// The inputs and the output of a sum of files.
struct Files {
  Files(const std::string& a, const ProduceOptions& options)
      : operands{a, options.b}, output{options.out, operands.result()} {}

  npy::Operands operands;
  npy::OutputFile output;
};

/// One `baton produce`, from opening or joining its channel to its report.
class Production {
 public:
  explicit Production(const ProduceOptions& options) : options_{options} {
    if (options.a) {
      files_.emplace(*options.a, options);
    }
    if (options.seconds) {
      duration_ = Seconds{*options.seconds};
    }
  }

  int run() {
    auto producer = options_.attach ? join() : open();
    if (!producer) {
      return exit_code_for_signal(stop_signal());
    }
    if (options_.mixed_sizes) {
      mix_sizes(*producer);
    }
    await_peers(*producer);
    if (options_.explain && stop_signal() == 0) {
      explain_one_job(*producer, *workload_, *context_, options_.json ? stderr : stdout);
      std::fflush(stdout);
    }
    feed(*producer);
    mixed_jobs_.reset();
    producer.reset();
    tallies_.reset();
    return conclude();
  }

 private:
  [[nodiscard]] std::optional<std::uint64_t> own_jobs() const {
    if (!options_.jobs) {
      return std::nullopt;
    }
    return *options_.jobs / options_.producers +
           (options_.rank < *options_.jobs % options_.producers ? 1 : 0);
  }

  std::optional<Producer> open() {
    place_ = place_of(options_);
    context_ = StreamContext::open(place_);
    workload_ =
        files_ ? std::make_unique<FileWorkload>(place_.backend, *context_, files_->operands,
                                                files_->output, options_.elements.value_or(1 << 20))
               : make_checked_workload(place_.backend, *context_, generated_job(options_),
                                       own_jobs(), options_.stages);
    const ChannelOptions channel = plan_channel(options_, place_, *workload_);
    Producer producer{options_.name, channel};
    workload_->channel_is_open();
    if (options_.broadcast || options_.producers > 1) {
      tallies_.emplace(options_.name, options_.socket, options_.group);
    }
    log_opening(options_.name, channel);
    return producer;
  }

  std::optional<Producer> join() {
    while (stop_signal() == 0) {
      if (auto producer =
              Producer::attach(options_.name, {.notify_systemd = true, .socket = options_.socket},
                               stop_check_period)) {
        const ChannelStatus status = producer->status();
        place_ = {status.backend, producer->device()};
        context_ = StreamContext::open(place_);
        workload_ = make_checked_workload(place_.backend, *context_,
                                          producer->constant(addend_name).tensor(), own_jobs(),
                                          status.stages);
        return *std::move(producer);
      }
    }
    return std::nullopt;
  }

  /// Sets up the jobs that take the place of the workload's.
  void mix_sizes(const Producer& producer) {
    const ChannelStatus status = producer.status();
    if (status.broadcast) {
      support::fail(ErrorCode::invalid_argument, "--mixed-sizes cannot feed \"", status.name,
                    "\", which is a broadcast");
    }
    const MixedJobs& jobs = mixed_jobs_.emplace(
        place_, context_->stream(), producer.constant(addend_name), own_jobs(), status.stages);
    if (!options_.attach && options_.max_bytes != 0 && jobs.most_bytes() > options_.max_bytes) {
      support::fail(ErrorCode::invalid_argument, "the largest job needs ", jobs.most_bytes(),
                    " bytes, which is above --max-bytes ", options_.max_bytes,
                    "; raise that, or lower --elements");
    }
  }

  [[nodiscard]] bool is_open(Producer& producer) const {
    const Status status = producer.acquire(context_->stream(), 0s).status();
    return status != Status::closed && status != Status::owner_lost;
  }

  void await_peers(Producer& producer) const {
    const std::size_t consumers = options_.consumers * options_.stages;
    const auto start = Clock::now();
    bool told = false;
    while (!(producer.wait_for_consumers(consumers, stop_check_period) &&
             producer.wait_for_producers(options_.producers, stop_check_period)) &&
           stop_signal() == 0 && is_open(producer)) {
      // Another producer has already seen all the consumers, and may have finished and left.
      if (options_.producers > 1 && producer.status().jobs.submitted != 0) {
        return;
      }
      const auto waited = Clock::now() - start;
      if (waited > 30s && producer.consumers() != 0) {
        spdlog::warn("starting with {} of {} consumers", producer.consumers(), consumers);
        return;
      }
      if (waited > 3s && !std::exchange(told, true)) {
        spdlog::info("waiting for consumers; start one with `baton consume {}{}`", options_.name,
                     options_.socket.empty() ? "" : " --socket PATH");
      }
    }
  }

  void feed(Producer& producer) {
    const auto first_peers = producer.status().consumers;
    Jobs& jobs = mixed_jobs_ ? static_cast<Jobs&>(*mixed_jobs_) : *workload_;
    Progress& progress = report_.progress;
    {
      ProgressBar bar{workload_->job_count(), duration_};
      const std::uint64_t first_job = options_.attach ? std::random_device{}() : 0;
      const auto show = [&](const Progress& now) { bar.show(now); };
      progress = Feeder{producer, jobs, context_->stream(), first_job}.run(duration_, show);
    }
    // A producer with no limit is a service, and a stop signal its normal end.
    complete_ = !progress.cut_off &&
                (workload_->job_count() ? progress.finished == workload_->job_count()
                                        : !duration_ || progress.elapsed >= *duration_);
    report_.wrong = jobs.count_wrong_jobs();
    if (mixed_jobs_) {
      report_.mean_job_bytes = mixed_jobs_->mean_bytes();
    }
    report_.channel = producer.status();
    report_.checked = files_ || report_.channel.broadcast ? 0 : progress.finished;
    if (options_.attach) {
      send_tally(options_.name, options_.socket,
                 {Role::producer, progress.started, progress.finished, report_.wrong,
                  progress.failed, progress.lost, progress.elapsed.count()});
    }
    if (tallies_ || options_.attach) {
      producer.finish();
    }
    if (tallies_) {
      gather_tallies(producer, *tallies_);
    }
    // Results name only the last stage's consumers, and only for this producer's jobs.
    for (const auto& peers : {first_peers, report_.channel.consumers}) {
      for (const PeerStatus& peer : peers) {
        auto& count = progress.jobs_by_pid[peer.pid];
        count = options_.stages > 1 || tallies_ ? std::max(count, peer.jobs) : count;
      }
    }
    producer.close(options_.attach && report_.channel.broadcast ? 10s : 0s);
  }

  void gather_tallies(Producer& producer, TallyCollector& tallies) {
    Progress& progress = report_.progress;
    std::size_t readers = 0;
    const auto awaited = [&] {
      return report_.producers < options_.producers ||
             (options_.broadcast && readers < producer.consumers());
    };
    for (auto give_up_at = support::Instant::max(); awaited() && Clock::now() < give_up_at;) {
      service::alive();
      if (stop_signal() != 0) {
        give_up_at = std::min(give_up_at, Clock::now() + 1s);
      }
      // A reader reports as soon as it has read everything, unless it cannot reach the tallies.
      if (report_.producers == options_.producers && producer.drain(0s) == Status::ok) {
        give_up_at = std::min(give_up_at, Clock::now() + 10s);
      }
      const auto tally = tallies.receive(stop_check_period);
      if (!tally) {
        continue;
      }
      report_.wrong += tally->wrong;
      if (tally->role == Role::subscriber) {
        ++readers;
        report_.checked = std::max(report_.checked, tally->finished);
        continue;
      }
      ++report_.producers;
      report_.checked += options_.broadcast ? 0 : tally->finished;
      progress.started += tally->started;
      progress.finished += tally->finished;
      progress.failed += tally->failed;
      progress.lost += tally->lost;
      progress.elapsed = std::max(progress.elapsed, Seconds{tally->seconds});
    }
    if (awaited() && stop_signal() == 0) {
      spdlog::warn("a reader did not report; in a container, it needs the socket's whole folder");
    }
    complete_ = complete_ && (!awaited() || (!duration_ && !options_.jobs));
    report_.channel = producer.status();
  }

  int conclude() {
    if (files_ && !complete_) {
      spdlog::error("the sum is unfinished, so {} was not written", options_.out);
      return judge();
    }
    if (files_) {
      files_->output.commit();
      report_.output = options_.out;
    }
    report_.job = workload_->job_tensor();
    report_.device = place_.backend == Backend::host
                         ? "the CPU"
                         : list_gpus().at(static_cast<std::size_t>(place_.device)).name;
    if (!options_.json && !options_.attach && !files_ && stop_signal() == 0) {
      report_.one_sum = time_one_sum(place_.backend, *context_, report_.job, options_.kernel);
    }
    (options_.json ? print_json : print_text)(report_);
    return judge();
  }

  [[nodiscard]] int judge() const {
    if (report_.wrong != 0) {
      spdlog::error("{} jobs came back wrong: a consumer skipped, repeated or botched an add",
                    report_.wrong);
    }
    if (report_.wrong != 0 || report_.progress.failed != 0) {
      return 1;
    }
    if (complete_) {
      return 0;
    }
    spdlog::warn(stop_signal() != 0 ? "stopped by a signal before the end"
                                    : "the channel ended before this producer did");
    return stop_signal() != 0 ? exit_code_for_signal(stop_signal()) : 1;
  }

  const ProduceOptions& options_;
  std::optional<Files> files_;
  std::optional<Seconds> duration_;
  Place place_;
  std::unique_ptr<StreamContext> context_;
  std::unique_ptr<Workload> workload_;
  std::optional<MixedJobs> mixed_jobs_;
  std::optional<TallyCollector> tallies_;
  Report report_;
  bool complete_ = false;
};

}  // namespace

int produce(const ProduceOptions& options) {
  catch_stop_signals();
  require_valid_name(options.name);
  return Production{options}.run();
}

}  // namespace baton::cli

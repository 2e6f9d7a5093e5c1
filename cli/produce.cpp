// `baton produce` and `baton consume`: the two halves of the vector-add job.
#include <spdlog/spdlog.h>

#include <algorithm>

#include "cli/commands.hpp"
#include "cli/explain.hpp"
#include "cli/report.hpp"
#include "producer/vector_add/file_workload.hpp"
#include "shared/clock.hpp"
#include "shared/layout.hpp"
#include "shared/segment_file.hpp"
#include "shared/vector_add/elements.hpp"
#include "shared/vector_add/stop_signal.hpp"

namespace baton::cli {

namespace {

using namespace vector_add;
using namespace std::chrono_literals;
using detail::readable_bytes;

/// The inputs and the output of a sum of files.
struct Files {
  explicit Files(const ProduceOptions& options)
      : operands{options.a.value(), options.b}, output{options.out, operands.result()} {}

  npy::Operands operands;
  npy::OutputFile output;
};

/// Also refuses what cannot fit, before any time is spent on making its data.
std::size_t choose_slots(const ProduceOptions& options, const Place& place,
                         const Workload& workload) {
  const std::size_t job_bytes =
      detail::round_up(workload.job_tensor().bytes(), detail::slot_alignment);
  const std::size_t slot_bytes = options.a ? 2 * job_bytes : job_bytes;
  const std::size_t free_bytes = available_memory(place.backend, place.device);
  const std::size_t usual =
      std::min<std::uint64_t>(options.a ? 16 : 256, workload.job_count().value_or(256));
  const std::size_t slots = options.slots.value_or(
      std::max<std::size_t>(1, std::min(usual, free_bytes / 2 / slot_bytes)));
  if (const std::size_t needed = slots * slot_bytes + (options.a ? 0 : job_bytes);
      needed > free_bytes) {
    detail::fail(ErrorCode::out_of_memory, "a pool of ", slots, " x ", readable_bytes(slot_bytes),
                 " needs ", readable_bytes(needed), " of memory, but only ",
                 readable_bytes(free_bytes), " is free ",
                 place.backend == Backend::host ? "in /dev/shm" : "on the GPU",
                 "; lower --slots or --elements, or free some");
  }
  return slots;
}

Producer open_channel(const ProduceOptions& options, const Place& place, Workload& workload) {
  ChannelOptions channel{.slots = choose_slots(options, place, workload),
                         .backend = place.backend,
                         .device = place.device,
                         .dispatch = options.dispatch,
                         .notify_systemd = true};
  // A dead consumer keeps its seat for a moment, while its replacement needs one.
  channel.max_consumers =
      std::clamp(2 * options.consumers, channel.max_consumers, limits::consumers);
  if (options.deadline_seconds) {
    channel.job_deadline = duration_cast<Timeout>(Seconds{*options.deadline_seconds});
  }
  workload.shape_channel(channel);
  Producer producer{options.name, channel};
  workload.channel_is_open();
  spdlog::info("channel \"{}\" is open: {} slots of {}", options.name, channel.slots,
               readable_bytes(channel.slot_bytes));
  return producer;
}

void await_consumers(Producer& producer, const ProduceOptions& options) {
  const auto start = detail::Clock::now();
  bool told = false;
  while (!producer.wait_for_consumers(options.consumers, stop_check_period) && stop_signal() == 0) {
    const auto waited = detail::Clock::now() - start;
    if (waited > 30s && producer.consumers() != 0) {
      spdlog::warn("starting with {} of {} consumers", producer.consumers(), options.consumers);
      return;
    }
    if (waited > 3s && !std::exchange(told, true)) {
      spdlog::info("waiting for consumers; start one with `baton consume {}`", options.name);
    }
  }
}

int judge(const Report& report, bool complete) {
  if (report.wrong != 0) {
    spdlog::error("{} jobs came back wrong: a consumer skipped, repeated or botched an add",
                  report.wrong);
  }
  if (report.wrong != 0 || report.progress.failed != 0) {
    return 1;
  }
  if (!complete) {
    spdlog::warn("stopped by a signal before the end");
  }
  return complete ? 0 : exit_code_for_signal(stop_signal());
}

}  // namespace

int produce(const ProduceOptions& options) {
  catch_stop_signals();
  detail::require_valid_name(options.name);
  std::optional<Files> files;
  if (options.a) {
    files.emplace(options);
  }
  const Place place = choose_place(options.device);
  const auto bench = Workbench::open(place);
  const auto elements = static_cast<std::int64_t>(options.elements.value_or(50'000));
  const std::unique_ptr<Workload> workload =
      files
          ? std::make_unique<FileWorkload>(place.backend, *bench, files->operands, files->output,
                                           options.elements.value_or(1 << 20))
          : make_checked_workload(place.backend, *bench, {options.dtype, {elements}}, options.jobs);

  Report report;
  report.job = workload->job_tensor();
  report.device = place.backend == Backend::host
                      ? "the CPU"
                      : list_gpus().at(static_cast<std::size_t>(place.device)).name;
  const auto duration = options.seconds ? std::optional{Seconds{*options.seconds}} : std::nullopt;
  {
    Producer producer = open_channel(options, place, *workload);
    await_consumers(producer, options);
    if (options.explain && stop_signal() == 0) {
      explain_one_job(producer, *workload, *bench, options.json ? stderr : stdout);
      std::fflush(stdout);
    }
    const auto peers = producer.status().consumers;
    ProgressBar bar{workload->job_count(), duration};
    report.progress = Feeder{producer, *workload, bench->stream()}.run(
        duration, [&](const Progress& progress) { bar.show(progress); });
    for (const PeerStatus& peer : peers) {
      report.progress.jobs_by_pid.try_emplace(peer.pid, 0);
    }
    report.wrong = workload->count_wrong_jobs();
    report.channel = producer.status();
    producer.close(0s);
  }

  // A producer with no limit is a service, and a stop signal its normal end.
  const bool complete = workload->job_count() ? report.progress.finished == *workload->job_count()
                                              : !duration || report.progress.elapsed >= *duration;
  if (files && !complete) {
    spdlog::error("the sum is unfinished, so {} was not written", options.out);
    return judge(report, complete);
  }
  if (files) {
    files->output.commit();
    report.output = options.out;
  }
  if (!options.json && !files && stop_signal() == 0) {
    report.one_sum = time_one_sum(place.backend, *bench, report.job, options.kernel);
  }
  (options.json ? print_json : print_text)(report);
  return judge(report, complete);
}

int consume(const WorkerOptions& options, bool json) {
  catch_stop_signals();
  detail::require_valid_name(options.channel);
  const std::uint64_t jobs = run_worker(options);
  spdlog::info("did {} jobs", jobs);
  if (json) {
    fmt::print("{{\"pid\":{},\"jobs\":{}}}\n", getpid(), jobs);
  }
  return 0;
}

}  // namespace baton::cli

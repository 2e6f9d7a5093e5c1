#include "cli/job/report.hpp"

#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <baton/support/fail.hpp>

#include "cli/json.hpp"

namespace baton::cli {

namespace {

double jobs_per_second(const vector_add::Progress& progress) {
  const double seconds = progress.elapsed.count();
  return seconds > 0 ? static_cast<double>(progress.finished) / seconds : 0;
}

double gigabytes_per_second(const Report& report) {
  const double bytes = report.mean_job_bytes.value_or(static_cast<double>(report.job.bytes()));
  return jobs_per_second(report.progress) * bytes / 1e9;
}

std::uint64_t verified(const Report& report) {
  return report.checked - std::min(report.wrong, report.checked);
}

std::multimap<int, std::uint64_t> jobs_by_consumer(const Report& report) {
  std::multimap<int, std::uint64_t> by_peer;
  for (const PeerStatus& peer : report.channel.consumers) {
    by_peer.emplace(peer.pid, peer.jobs);
  }
  std::multimap<int, std::uint64_t> jobs;
  for (const auto& [pid, credited] : report.progress.jobs_by_pid) {
    // Consumers in containers may share a pid, and only their peer records tell them apart.
    if (const auto [first, end] = by_peer.equal_range(pid); by_peer.count(pid) > 1) {
      jobs.insert(first, end);
    } else {
      jobs.emplace(pid, credited);
    }
  }
  return jobs;
}

double microseconds(vector_add::Seconds time) { return time.count() * 1e6; }

void print_one_sum(const OneSum& sum) {
  fmt::print("\nOne sum of {} elements, by itself:\n", sum.elements);
  fmt::print("  CPU, one core       {:10.1f} us\n", microseconds(sum.cpu));
  if (!sum.gpu) {
    return;
  }
  fmt::print("  GPU with its copies {:10.1f} us\n", microseconds(sum.gpu->with_copies));
  fmt::print("  GPU kernel alone    {:10.1f} us (CUDA events)\n", microseconds(sum.gpu->kernel));
  fmt::print("  {}\n",
             sum.cpu < sum.gpu->with_copies
                 ? "The CPU wins once the copies count. A GPU pays when the data stays on it."
                 : "The GPU wins even with its copies.");
}

}  // namespace

void print_text(const Report& report) {
  const auto& progress = report.progress;
  fmt::print("{} jobs of {}{} {} ({}) in {:.2f} s on {} ({}, {} slots, {} dispatch)\n",
             progress.finished, report.mean_job_bytes ? "up to " : "", report.job.elements(),
             to_string(report.job.dtype()), support::readable_bytes(report.job.bytes()),
             progress.elapsed.count(), report.device, to_string(report.channel.backend),
             report.channel.slots.total, to_string(report.channel.dispatch));
  if (report.channel.stages > 1 || report.channel.broadcast || report.producers > 1) {
    fmt::print(
        "  shape               producers: {}, {}\n", report.producers,
        report.channel.broadcast ? "broadcast" : fmt::format("stages: {}", report.channel.stages));
  }
  for (const auto& [pid, jobs] : jobs_by_consumer(report)) {
    fmt::print("  consumer {:<10} {} jobs\n", pid, jobs);
  }
  fmt::print("  throughput          {:.0f} jobs/s, {:.2f} GB/s handed over\n",
             jobs_per_second(progress), gigabytes_per_second(report));
  if (const MemoryStatus& memory = report.channel.memory; report.channel.slot_bytes == 0) {
    fmt::print("  memory              {} allocated at the end, of {} allowed\n",
               support::readable_bytes(memory.allocated), support::readable_bytes(memory.allowed));
  }
  fmt::print("  submit to collect   p50 {:.0f} us, p99 {:.0f} us\n", report.channel.p50_us,
             report.channel.p99_us);
  fmt::print("  results             {}, {} failed, {} lost and repeated\n",
             report.output ? fmt::format("written to \"{}\"", support::printable(*report.output))
                           : fmt::format("{} verified, {} wrong", verified(report), report.wrong),
             progress.failed, progress.lost);
  if (report.one_sum) {
    print_one_sum(*report.one_sum);
  }
}

void print_json(const Report& report) {
  const auto& progress = report.progress;
  Json consumers = Json::array();
  for (const auto& [pid, jobs] : jobs_by_consumer(report)) {
    consumers.push_back({{"pid", pid}, {"jobs", jobs}});
  }
  print_line({{"backend", to_string(report.channel.backend)},
              {"device", report.device},
              {"name", report.channel.name},
              {"dispatch", to_string(report.channel.dispatch)},
              {"mps", report.channel.owner.mps},
              {"dtype", to_string(report.job.dtype())},
              {"elements", report.job.elements()},
              {"mixed_sizes", report.mean_job_bytes.has_value()},
              {"slots", report.channel.slots.total},
              {"stages", report.channel.stages},
              {"broadcast", report.channel.broadcast},
              {"producers", report.producers},
              {"jobs", progress.finished},
              {"verified", verified(report)},
              {"wrong", report.wrong},
              {"failed", progress.failed},
              {"lost", progress.lost},
              {"unfinished", progress.started - progress.finished - progress.failed},
              {"seconds", progress.elapsed.count()},
              {"jobs_per_second", jobs_per_second(progress)},
              {"gb_per_second", gigabytes_per_second(report)},
              {"p50_us", report.channel.p50_us},
              {"p99_us", report.channel.p99_us},
              {"out", report.output ? Json(*report.output) : Json()},
              {"producer_pid", report.channel.owner.pid},
              {"consumers", consumers}});
}

ProgressBar::~ProgressBar() {
  if (shown_) {
    std::fputs("\r\x1b[K", stderr);
  }
}

void ProgressBar::show(const vector_add::Progress& progress) {
  if (isatty(STDERR_FILENO) == 0) {
    return;
  }
  std::string bar;
  if (jobs_ || duration_) {
    constexpr std::size_t width = 30;
    const double done = std::min(
        1.0, duration_ ? progress.elapsed / *duration_
                       : static_cast<double>(progress.finished) / static_cast<double>(*jobs_));
    bar = fmt::format("[{:<{}}] {:3.0f}%  ",
                      std::string(static_cast<std::size_t>(done * width), '#'), width, done * 100);
  }
  std::fputs(
      fmt::format("\r{}{} jobs, {:.0f}/s\x1b[K", bar, progress.finished, jobs_per_second(progress))
          .c_str(),
      stderr);
  shown_ = true;
}

}  // namespace baton::cli

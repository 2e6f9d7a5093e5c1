// The vector-add job through the C++ library, in the ways that `baton run` does not use it.
//
//   single   one call and one launch for each job, as many in flight as there are slots
//   upload   the same, but the producer only copies from pinned memory, and checks at the end
//   steady   a job arrives every millisecond
//   bursty   64 arrive together every 64 milliseconds
#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/device.hpp>
#include <baton/producer.hpp>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/checker.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <thread>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;
using namespace std::chrono_literals;
using vector_add::StreamContext;

namespace {

struct Settings {
  Backend backend;
  std::string mode;
  std::size_t consumers;
  std::size_t slots;
  TensorInfo job;
  Seconds time;
  std::string name = "bench-" + std::to_string(getpid());

  [[nodiscard]] bool paced() const { return mode == "steady" || mode == "bursty"; }
};

using Figures = std::map<std::string, double>;

double milliseconds_since(Clock::time_point start) {
  return Seconds{Clock::now() - start}.count() * 1e3;
}

SlotTable table_of(const SlotView& slot) { return {slot.data<char>(), 0, 1, {}}; }

void consume(const Settings& settings, double& attach_ms) {
  const auto context = StreamContext::open({settings.backend});
  const auto adder = vector_add::Adder::make(settings.backend, context->stream(), {});
  adder->prepare(DType::float32);
  while (inspect(settings.name).value_or(ChannelStatus{}).owner.state != PeerState::idle) {
    std::this_thread::sleep_for(1ms);
  }
  const auto start = Clock::now();
  Consumer consumer{settings.name};
  attach_ms = milliseconds_since(start);
  const Constant b = consumer.constant(vector_add::addend_name);
  const auto add = [&](const SlotTable& jobs) {
    adder->add(DType::float32, {jobs, b.tensor().elements(), b.data(), 0});
  };
  if (settings.paced()) {
    while (auto jobs = consumer.receive_batch(context->stream())) {
      add(jobs->table());
      consumer.complete(*std::move(jobs));
    }
  }
  while (auto job = consumer.receive(context->stream())) {
    add(table_of(*job));
    consumer.complete(*std::move(job));
  }
}

/// The producer's side. A job's tag is the number of its data.
class Load {
 public:
  Load(const Settings& settings, Producer& producer, StreamContext& context)
      : settings_{settings},
        producer_{producer},
        context_{context},
        checker_{vector_add::Checker::make(settings.backend, context.stream(), settings.job)} {}

  Figures keep_full() {
    std::shared_ptr<std::byte> source;
    if (settings_.mode == "upload") {
      source = context_.allocate_staging(settings_.job.bytes());
      const Slot model = *producer_.acquire(stream());
      checker_->run({table_of(model), {}, 0, false, true});
      context_.copy(source.get(), model.data(), settings_.job.bytes());
    }
    std::uint32_t job = 0;
    const auto send = [&](auto slot) {
      if (source) {
        copy_async(slot.data(), source.get(), settings_.job.bytes(), 0, stream());
      } else {
        const auto last = static_cast<std::uint32_t>(slot.tag());
        checker_->run({table_of(slot), {last}, job, job >= settings_.slots, true});
        slot.set_tag(job);
      }
      producer_.submit(std::move(slot));
    };
    for (; job < 3 * settings_.slots; ++job) {
      job < settings_.slots ? send(*producer_.acquire(stream()))
                            : send(*producer_.collect(stream()));
    }
    // Whole laps, as for the baselines.
    const auto start = Clock::now();
    for (; job % settings_.slots != 0 || Clock::now() - start < settings_.time; ++job) {
      send(*producer_.collect(stream()));
    }
    const double rate =
        static_cast<double>(job - 3 * settings_.slots) * 1e3 / milliseconds_since(start);
    while (producer_.outstanding() != 0) {
      checker_->run(vector_add::checking(*producer_.collect_batch(stream(), limits::batch), 1));
    }
    return {{"jobs_per_second", rate}};
  }

  /// Latency counts from when a job was due, so that a late submit is not hidden.
  Figures follow_arrivals() {
    const std::size_t burst = settings_.mode == "bursty" ? 64 : 1;
    const auto start = Clock::now();
    const auto due = [&](std::size_t job) { return start + 1ms * (job / burst * burst); };
    const auto total = static_cast<std::size_t>(settings_.time / 1ms);
    std::vector<double> latencies;
    for (std::uint32_t job = 0; latencies.size() < total;) {
      if (job < total && Clock::now() >= due(job)) {
        SlotBatch slots =
            *producer_.acquire_batch(stream(), std::min(burst - job % burst, total - job));
        checker_->run({slots.table(), {}, job, false, true});
        for (const WriteView slot : slots) {
          slot.set_tag(job++);
        }
        producer_.submit(std::move(slots));
      }
      if (auto results = producer_.collect_batch(stream(), limits::batch,
                                                 job < total ? due(job) - Clock::now() : 1s)) {
        for (const ResultView result : *results) {
          latencies.push_back(milliseconds_since(due(result.tag())) * 1e3);
        }
        checker_->run(vector_add::checking(*results, 1));
      }
    }
    std::ranges::sort(latencies);
    return {{"p50_us", latencies.at(total / 2)}, {"p99_us", latencies.at(total * 99 / 100)}};
  }

  std::uint64_t count_wrong_jobs() { return checker_->count_wrong_jobs(); }

 private:
  [[nodiscard]] Stream stream() const { return context_.stream(); }

  const Settings& settings_;
  Producer& producer_;
  StreamContext& context_;
  std::unique_ptr<vector_add::Checker> checker_;
};

double cpu_milliseconds(const std::vector<int>& pids) {
  double total = 0;
  for (const int pid : pids) {
    clockid_t clock{};
    timespec used{};
    require(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &used) == 0,
            "a consumer has died");
    total += static_cast<double>(used.tv_sec) * 1e3 + static_cast<double>(used.tv_nsec) / 1e6;
  }
  return total;
}

Figures measure(const Settings& settings) {
  auto* const attach_ms = map_shared<double>(settings.consumers);
  auto pids = start_children(settings.consumers, settings.time,
                             [&](std::size_t rank) { consume(settings, attach_ms[rank]); });
  pids.push_back(getpid());
  const auto b = vector_add::make_addend<float>(settings.job.elements());
  auto start = Clock::now();
  const auto context = StreamContext::open({settings.backend});
  Figures figures{{"start_cuda_ms", milliseconds_since(start)}};
  start = Clock::now();
  Producer producer{settings.name,
                    {.slots = settings.slots,
                     .slot_bytes = settings.job.bytes(),
                     .backend = settings.backend,
                     .constants = {{vector_add::addend_name, settings.job, b.data()}}}};
  figures["create_ms"] = milliseconds_since(start);
  Load load{settings, producer, *context};
  producer.wait_for_consumers(settings.consumers);
  figures["attach_ms"] = *std::max_element(attach_ms, attach_ms + settings.consumers);

  const double cpu_before = cpu_milliseconds(pids);
  start = Clock::now();
  figures.merge(settings.paced() ? load.follow_arrivals() : load.keep_full());
  figures["cpu_cores"] = (cpu_milliseconds(pids) - cpu_before) / milliseconds_since(start);
  figures["mps"] = producer.status().owner.mps ? 1 : 0;
  require(load.count_wrong_jobs() == 0, "a job came back wrong");
  return figures;
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    const Words modes{"single", "upload", "steady", "bursty"};
    require(
        words.size() == 6 && backend_named(words[0]) && std::ranges::count(modes, words[1]) != 0,
        "arguments: BACKEND single|upload|steady|bursty CONSUMERS SLOTS ELEMENTS SECONDS");
    const Figures figures = measure({backend_named(words[0]).value(),
                                     words[1],
                                     std::stoul(words[2]),
                                     std::stoul(words[3]),
                                     {DType::float32, {std::stol(words[4])}},
                                     Seconds{std::stod(words[5])}});
    wait_for_children();
    std::puts(nlohmann::json(figures).dump().c_str());
    return 0;
  });
}

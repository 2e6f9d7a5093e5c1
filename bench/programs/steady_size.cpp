// Times jobs of one size on a channel without a pool, beside a fixed pool. Prints jobs/s as JSON.
//
// Every job acquires its slot anew, as a result that is submitted again would never allocate.
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/checker.hpp>
#include <map>
#include <nlohmann/json.hpp>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;
using namespace std::chrono_literals;
using vector_add::StreamContext;

namespace {

struct Settings {
  Backend backend;  ///< The fixed pool's.
  std::size_t slots;
  TensorInfo job;
  Seconds time;
};

/// One timed run, on a channel of its own.
struct Trial {
  std::string channel;
  bool batched;
  bool fixed;
};

/// Each kind comes twice, in mirrored order, so that a drift in the GPU's speed favours neither.
std::vector<Trial> plan_trials() {
  std::vector<Trial> trials;
  for (const bool batched : {false, true}) {
    for (const bool fixed : {true, false, false, true}) {
      trials.push_back({"bench-" + std::to_string(getpid()) + '-' + std::to_string(trials.size()),
                        batched, fixed});
    }
  }
  return trials;
}

SlotTable table_of(const SlotView& slot) { return {slot.data<char>(), 0, 1, {}}; }

void consume(const Trial& trial, Stream stream, vector_add::Adder& adder) {
  Consumer consumer{trial.channel, {}, 60s};
  const Constant b = consumer.constant(vector_add::addend_name);
  const auto add = [&](const SlotTable& jobs) {
    adder.add(DType::float32, {jobs, b.tensor().elements(), b.data(), 0});
  };
  if (trial.batched) {
    while (auto jobs = consumer.receive_batch(stream)) {
      add(jobs->table());
      consumer.complete(*std::move(jobs));
    }
    return;
  }
  while (auto job = consumer.receive(stream)) {
    add(table_of(*job));
    consumer.complete(*std::move(job));
  }
}

/// The producer's side. A job's tag is the number of its data.
class Load {
 public:
  Load(const Settings& settings, const Trial& trial, Producer& producer, Stream stream)
      : settings_{settings},
        trial_{trial},
        producer_{producer},
        stream_{stream},
        checker_{vector_add::Checker::make(settings.backend, stream, settings.job)} {}

  /// Keeps the channel full for this long and for three laps, empties it, and returns the rate.
  double run(Seconds time) {
    const auto start = Clock::now();
    const std::uint32_t first = job_;
    while (job_ - first < 3 * settings_.slots || Clock::now() - start < time) {
      while (send(producer_.outstanding() == 0 ? forever : 0s)) {
      }
      check();
    }
    while (producer_.outstanding() != 0) {
      check();
    }
    require(checker_->count_wrong_jobs() == 0, "a job came back wrong");
    return (job_ - first) / Seconds{Clock::now() - start}.count();
  }

 private:
  bool send(Timeout timeout) { return trial_.batched ? send_batch(timeout) : send_one(timeout); }

  bool send_one(Timeout timeout) {
    auto slot = trial_.fixed ? producer_.acquire(stream_, timeout)
                             : producer_.acquire(stream_, settings_.job.bytes(), timeout);
    if (!slot) {
      return false;
    }
    checker_->run({table_of(*slot), {}, job_, false, true});
    slot->set_tag(job_++);
    producer_.submit(*std::move(slot));
    return true;
  }

  bool send_batch(Timeout timeout) {
    auto slots = trial_.fixed ? producer_.acquire_batch(stream_, limits::batch, timeout)
                              : producer_.acquire_batch(stream_, limits::batch,
                                                        settings_.job.bytes(), timeout);
    if (!slots) {
      return false;
    }
    checker_->run({slots->table(), {}, job_, false, true});
    for (const WriteView slot : *slots) {
      slot.set_tag(job_++);
    }
    producer_.submit(*std::move(slots));
    return true;
  }

  void check() {
    if (trial_.batched) {
      const ResultBatch results = *producer_.collect_batch(stream_, limits::batch);
      checker_->run(vector_add::checking(results, 1));
      return;
    }
    const Result result = *producer_.collect(stream_);
    checker_->run({table_of(result), {static_cast<std::uint32_t>(result.tag())}, 0, true, false});
  }

  const Settings& settings_;
  const Trial& trial_;
  Producer& producer_;
  Stream stream_;
  std::unique_ptr<vector_add::Checker> checker_;
  std::uint32_t job_ = 0;
};

std::map<std::string, double> measure(const Settings& settings) {
  const std::vector<Trial> trials = plan_trials();
  start_children(1, 2 * trials.size() * settings.time, [&](std::size_t) {
    const auto context = StreamContext::open({settings.backend});
    const auto adder = vector_add::Adder::make(settings.backend, context->stream(), {});
    adder->prepare(DType::float32);
    for (const Trial& trial : trials) {
      consume(trial, context->stream(), *adder);
    }
  });
  const auto b = vector_add::make_addend<float>(settings.job.elements());
  const auto context = StreamContext::open({settings.backend});
  const Backend growing = settings.backend == Backend::host ? Backend::host : Backend::automatic;
  std::map<std::string, double> rates;
  for (const Trial& trial : trials) {
    Producer producer{trial.channel,
                      {.slots = settings.slots,
                       .slot_bytes = trial.fixed ? settings.job.bytes() : 0,
                       .backend = trial.fixed ? settings.backend : growing,
                       .constants = {{vector_add::addend_name, settings.job, b.data()}}}};
    Load load{settings, trial, producer, context->stream()};
    producer.wait_for_consumers(1);
    load.run(settings.time / 4);
    const std::string calls = trial.batched ? "batch" : "single";
    rates[calls + (trial.fixed ? "_fixed" : "_growing")] += load.run(settings.time) / 2;
  }
  return rates;
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    require(words.size() == 4 && backend_named(words[0]),
            "arguments: BACKEND SLOTS ELEMENTS SECONDS");
    const auto rates = measure({backend_named(words[0]).value(),
                                std::stoul(words[1]),
                                {DType::float32, {std::stol(words[2])}},
                                Seconds{std::stod(words[3])}});
    wait_for_children();
    std::puts(nlohmann::json(rates).dump().c_str());
    return 0;
  });
}

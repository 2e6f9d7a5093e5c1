// Times the same jobs through libbaton.so and through the C++ classes. Prints jobs/s as JSON.
//
// One thread is both ends of each channel and does no work, so nothing hides the cost of a call.
#include <baton/baton.h>

#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;

namespace {

constexpr std::size_t slots = 256;
constexpr std::size_t slot_bytes = 4096;

class ThroughCpp {
 public:
  ThroughCpp(const std::string& name, bool on_host)
      : producer_{name,
                  {.slots = slots,
                   .slot_bytes = slot_bytes,
                   .backend = on_host ? Backend::host : Backend::cuda_ipc}},
        consumer_{name} {}

  /// Sends up to `most` jobs there and back, and returns how many.
  std::size_t lap(std::size_t most) { return most == 1 ? lap_of_one() : lap_of_a_batch(most); }

 private:
  static void fill(const WriteView& slot) {
    require(slot.data() != nullptr, "a slot has no memory");
    slot.set_tag(1);
  }
  static void work(const JobView& job) { require(job.data() != nullptr, "a job has no memory"); }
  static void check(const ResultView& result) {
    require(result.outcome() == Outcome::done && result.tag() == 1, "a job came back wrong");
  }

  std::size_t lap_of_one() {
    auto slot = producer_.acquire(nullptr);
    fill(*slot);
    producer_.submit(std::move(*slot));
    auto job = consumer_.receive(nullptr);
    work(*job);
    consumer_.complete(std::move(*job));
    auto result = producer_.collect(nullptr);
    check(*result);
    return 1;
  }

  std::size_t lap_of_a_batch(std::size_t most) {
    auto batch = producer_.acquire_batch(nullptr, most);
    for (const WriteView slot : *batch) {
      fill(slot);
    }
    producer_.submit(std::move(*batch));
    auto jobs = consumer_.receive_batch(nullptr, most);
    for (const JobView job : *jobs) {
      work(job);
    }
    consumer_.complete(std::move(*jobs));
    auto results = producer_.collect_batch(nullptr, most);
    for (const ResultView result : *results) {
      check(result);
    }
    return results->size();
  }

  Producer producer_;
  Consumer consumer_;
};

class ThroughC {
 public:
  ThroughC(const std::string& name, bool on_host) {
    baton_channel_options options;
    check(baton_channel_options_init(&options, sizeof options));
    options.slots = slots;
    options.slot_bytes = slot_bytes;
    options.backend = on_host ? BATON_BACKEND_HOST : BATON_BACKEND_CUDA_IPC;
    check(baton_producer_create(name.c_str(), &options, &producer_));
    check(baton_consumer_attach(name.c_str(), nullptr, BATON_FOREVER, &consumer_));
    check(baton_lease_create(&lease_));
  }
  ThroughC(const ThroughC&) = delete;
  ThroughC& operator=(const ThroughC&) = delete;
  ~ThroughC() {
    baton_lease_destroy(lease_);
    baton_consumer_destroy(consumer_);
    baton_producer_destroy(producer_);
  }

  std::size_t lap(std::size_t most) {
    void* data = nullptr;
    check(baton_producer_acquire(producer_, lease_, nullptr, most, 0, BATON_FOREVER));
    for (std::size_t slot = 0, count = size(most); slot < count; ++slot) {
      check(baton_lease_data(lease_, slot, &data, nullptr));
      check(baton_lease_set_tag(lease_, slot, 1));
    }
    check(baton_producer_submit(producer_, lease_));
    check(baton_consumer_receive(consumer_, lease_, nullptr, most, BATON_FOREVER, 0));
    for (std::size_t job = 0, count = size(most); job < count; ++job) {
      check(baton_lease_data(lease_, job, &data, nullptr));
    }
    check(baton_consumer_complete(consumer_, lease_));
    check(baton_producer_collect(producer_, lease_, nullptr, most, BATON_FOREVER));
    const std::size_t count = size(most);
    for (std::size_t result = 0; result < count; ++result) {
      baton_outcome outcome{};
      std::uint64_t tag = 0;
      check(baton_lease_outcome(lease_, result, &outcome));
      check(baton_lease_tag(lease_, result, &tag));
      require(outcome == BATON_OUTCOME_DONE && tag == 1, "a job came back wrong");
    }
    check(baton_lease_release(lease_));
    return count;
  }

 private:
  static void check(baton_code code) {
    if (code != BATON_OK) {
      throw std::runtime_error{baton_last_message()};
    }
  }

  [[nodiscard]] std::size_t size(std::size_t most) const {
    if (most != 1) {
      check(baton_lease_size(lease_, &most));
    }
    return most;
  }

  baton_producer* producer_ = nullptr;
  baton_consumer* consumer_ = nullptr;
  baton_lease* lease_ = nullptr;
};

double rate_of_a_turn(auto& way, std::size_t most) {
  const auto start = Clock::now();
  std::size_t jobs = 0;
  while (jobs < 4 * slots) {
    jobs += way.lap(most);
  }
  return static_cast<double>(jobs) / Seconds{Clock::now() - start}.count();
}

double median(std::vector<double> rates) {
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    require(words.size() == 3 && (words[0] == "host" || words[0] == "cuda-ipc"),
            "arguments: host|cuda-ipc BATCH SECONDS");
    const std::string name = "bench-" + std::to_string(getpid());
    ThroughCpp cpp{name + "-cpp", words[0] == "host"};
    ThroughC c{name + "-c", words[0] == "host"};
    const std::size_t most = std::stoul(words[1]);
    // They take short turns, so that a change in the machine's speed favours neither.
    std::vector<double> cpp_rates;
    std::vector<double> c_rates;
    const auto end = Clock::now() + Seconds{std::stod(words[2])};
    do {
      cpp_rates.push_back(rate_of_a_turn(cpp, most));
      c_rates.push_back(rate_of_a_turn(c, most));
    } while (Clock::now() < end);
    std::printf("{\"c\": %.1f, \"cpp\": %.1f}\n", median(c_rates), median(cpp_rates));
    return 0;
  });
}

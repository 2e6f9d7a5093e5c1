// Times the same jobs through libbaton.so and through the C++ classes. Prints jobs/s as JSON.
//
// A job has no work in it, so only the handoff is timed. With one process, a single thread is both
// ends, and nothing hides the cost of a call.
#include <baton/baton.h>

#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <optional>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;

namespace {

constexpr std::size_t slots = 256;
constexpr std::size_t slot_bytes = 4096;

/// Either end of a channel, or both. Each step takes up to `most` jobs, and returns how many.
class ThroughCpp {
 public:
  explicit ThroughCpp(std::size_t most) : most_{most} {}

  void create(const std::string& name, bool on_host) {
    producer_.emplace(name, ChannelOptions{.slots = slots,
                                           .slot_bytes = slot_bytes,
                                           .backend = on_host ? Backend::host : Backend::cuda_ipc});
  }
  void attach(const std::string& name) { consumer_.emplace(name); }

  std::size_t send() {
    const auto fill = [](const WriteView& slot) {
      require(slot.data() != nullptr, "a slot has no memory");
      slot.set_tag(1);
    };
    const auto submit = [&](auto& lease) { producer_->submit(std::move(lease)); };
    return most_ == 1 ? step(producer_->acquire(nullptr), fill, submit)
                      : step(producer_->acquire_batch(nullptr, most_), fill, submit);
  }

  std::size_t work() {
    const auto touch = [](const JobView& job) { require(job.data() != nullptr, "a job is empty"); };
    const auto complete = [&](auto& lease) { consumer_->complete(std::move(lease)); };
    return most_ == 1 ? step(consumer_->receive(nullptr), touch, complete)
                      : step(consumer_->receive_batch(nullptr, most_), touch, complete);
  }

  std::size_t collect() {
    const auto check = [](const ResultView& result) {
      require(result.outcome() == Outcome::done && result.tag() == 1, "a job came back wrong");
    };
    const auto drop = [](auto&) {};
    return most_ == 1 ? step(producer_->collect(nullptr), check, drop)
                      : step(producer_->collect_batch(nullptr, most_), check, drop);
  }

 private:
  static std::size_t step(auto taken, auto for_each, auto hand_on) {
    if (!taken) {
      return 0;
    }
    std::size_t count = 1;
    if constexpr (requires { taken->size(); }) {
      count = taken->size();
      for (const auto slot : *taken) {
        for_each(slot);
      }
    } else {
      for_each(*taken);
    }
    hand_on(*taken);
    return count;
  }

  std::size_t most_;
  std::optional<Producer> producer_;
  std::optional<Consumer> consumer_;
};

/// The same, in C.
class ThroughC {
 public:
  explicit ThroughC(std::size_t most) : most_{most} { check(baton_lease_create(&lease_)); }
  ThroughC(const ThroughC&) = delete;
  ThroughC& operator=(const ThroughC&) = delete;
  ~ThroughC() {
    baton_lease_destroy(lease_);
    baton_consumer_destroy(consumer_);
    baton_producer_destroy(producer_);
  }

  void create(const std::string& name, bool on_host) {
    baton_channel_options options;
    check(baton_channel_options_init(&options, sizeof options));
    options.slots = slots;
    options.slot_bytes = slot_bytes;
    options.backend = on_host ? BATON_BACKEND_HOST : BATON_BACKEND_CUDA_IPC;
    check(baton_producer_create(name.c_str(), &options, &producer_));
  }
  void attach(const std::string& name) {
    check(baton_consumer_attach(name.c_str(), nullptr, BATON_FOREVER, &consumer_));
  }

  std::size_t send() {
    return step(
        baton_producer_acquire(producer_, lease_, nullptr, most_, 0, BATON_FOREVER),
        [&](std::size_t slot) {
          touch(slot);
          check(baton_lease_set_tag(lease_, slot, 1));
        },
        [&] { return baton_producer_submit(producer_, lease_); });
  }

  std::size_t work() {
    return step(
        baton_consumer_receive(consumer_, lease_, nullptr, most_, BATON_FOREVER, 0),
        [&](std::size_t job) { touch(job); },
        [&] { return baton_consumer_complete(consumer_, lease_); });
  }

  std::size_t collect() {
    return step(
        baton_producer_collect(producer_, lease_, nullptr, most_, BATON_FOREVER),
        [&](std::size_t result) {
          baton_outcome outcome{};
          std::uint64_t tag = 0;
          check(baton_lease_outcome(lease_, result, &outcome));
          check(baton_lease_tag(lease_, result, &tag));
          require(outcome == BATON_OUTCOME_DONE && tag == 1, "a job came back wrong");
        },
        [&] { return baton_lease_release(lease_); });
  }

 private:
  static void check(baton_code code) {
    if (code < BATON_OK) {
      throw std::runtime_error{baton_last_message()};
    }
  }

  void touch(std::size_t position) const {
    void* data = nullptr;
    check(baton_lease_data(lease_, position, &data, nullptr));
  }

  std::size_t step(baton_code taken, auto for_each, auto hand_on) {
    check(taken);
    if (taken != BATON_OK) {
      return 0;
    }
    std::size_t count = 1;
    if (most_ != 1) {
      check(baton_lease_size(lease_, &count));
    }
    for (std::size_t position = 0; position < count; ++position) {
      for_each(position);
    }
    check(hand_on());
    return count;
  }

  std::size_t most_;
  baton_producer* producer_ = nullptr;
  baton_consumer* consumer_ = nullptr;
  baton_lease* lease_ = nullptr;
};

struct Settings {
  bool on_host;
  std::size_t most;
  bool alone;
  Seconds time;
};

template <class Way>
void start_consumer(const Settings& settings, const std::string& name) {
  start_children(1, settings.time, [&](std::size_t) {
    Way way{settings.most};
    way.attach(name);
    while (way.work() != 0) {
    }
  });
}

/// Keeps the channel full for a few laps, and empties it.
double rate_of_a_turn(auto& way, bool alone) {
  constexpr std::size_t jobs = 8 * slots;
  const auto start = Clock::now();
  std::size_t sent = 0;
  for (std::size_t collected = 0; collected < std::max(jobs, sent);) {
    const bool sends = sent < jobs && sent - collected < (alone ? 1 : slots);
    const std::size_t count = sends ? way.send() : way.collect();
    require(count != 0 && (!alone || !sends || way.work() == count), "the channel has ended");
    (sends ? sent : collected) += count;
  }
  return static_cast<double>(sent) / Seconds{Clock::now() - start}.count();
}

double median(std::vector<double> rates) {
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

void measure(const Settings& settings) {
  const std::string cpp_name = "bench-" + std::to_string(getpid());
  const std::string c_name = cpp_name + "-c";
  if (!settings.alone) {
    start_consumer<ThroughCpp>(settings, cpp_name);
    start_consumer<ThroughC>(settings, c_name);
  }
  ThroughCpp cpp{settings.most};
  ThroughC c{settings.most};
  cpp.create(cpp_name, settings.on_host);
  c.create(c_name, settings.on_host);
  if (settings.alone) {
    cpp.attach(cpp_name);
    c.attach(c_name);
  }
  std::vector<double> cpp_rates;
  std::vector<double> c_rates;
  // They take short turns, so that a change in the machine's speed favours neither.
  const auto take_turns = [&] {
    cpp_rates.push_back(rate_of_a_turn(cpp, settings.alone));
    c_rates.push_back(rate_of_a_turn(c, settings.alone));
  };
  take_turns();  // The clock starts once both consumers have.
  for (const auto end = Clock::now() + settings.time; Clock::now() < end;) {
    take_turns();
  }
  std::printf("{\"c\": %.1f, \"cpp\": %.1f}\n", median(c_rates), median(cpp_rates));
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    require(words.size() == 4 && (words[0] == "host" || words[0] == "cuda-ipc") &&
                (words[2] == "1" || words[2] == "2"),
            "arguments: host|cuda-ipc BATCH 1|2 SECONDS, where 1|2 is the number of processes");
    measure(
        {words[0] == "host", std::stoul(words[1]), words[2] == "1", Seconds{std::stod(words[3])}});
    wait_for_children();
    return 0;
  });
}

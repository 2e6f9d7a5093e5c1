// Sends items of 1 KiB and up through a budget, while another program watches the GPU's memory.
//
// It prints a line once both processes are attached, and waits for a line of input. After the last
// item it prints its counts as JSON, and stays attached and idle until its input ends.
#include <algorithm>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <baton/vector_add/checker.hpp>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;
using namespace std::chrono_literals;
using vector_add::StreamContext;

namespace {

constexpr std::size_t least_bytes = 1024;
constexpr std::uint32_t sizes = 1000;

struct Settings {
  Backend backend;
  std::size_t most_bytes;
  std::size_t budget;
  Seconds time;
  std::string name = "bench-budget-" + std::to_string(getpid());
};

/// Fills and checks items of seeded, log-uniform sizes. It allocates nothing once it is made.
class Items {
 public:
  Items(const Settings& settings, StreamContext& context) {
    std::mt19937_64 random{1};  // Both processes must draw the same sizes.
    std::uniform_real_distribution<double> share;
    const double range = static_cast<double>(settings.most_bytes) / least_bytes;
    for (std::uint32_t kind = 0; kind < sizes; ++kind) {
      // The first two are the ends of the range.
      const double bytes = least_bytes * std::pow(range, kind < 2 ? kind : share(random));
      const TensorInfo item{DType::float32, {std::llround(bytes / sizeof(float))}};
      bytes_.push_back(item.bytes());
      checkers_.push_back(vector_add::Checker::make(settings.backend, context.stream(), item));
    }
    // Whatever the first launch allocates belongs to the context.
    const auto scratch = context.allocate(least_bytes);
    pass(scratch.get(), 0, {0, 0, false, true});
    context.finish();
  }

  [[nodiscard]] std::size_t bytes(std::uint32_t item) const { return bytes_[item % sizes]; }

  void pass(void* data, std::uint32_t item, const vector_add::Pass& pass) {
    const SlotTable table{static_cast<char*>(data), 0, 1, {}};
    checkers_[item % sizes]->run(
        {table, {pass.checked_job}, pass.filled_job, pass.check, pass.fill, 0});
  }

  std::uint64_t count_wrong() {
    std::uint64_t wrong = 0;
    for (const auto& checker : checkers_) {
      wrong += checker->count_wrong_jobs();
    }
    return wrong;
  }

 private:
  std::vector<std::size_t> bytes_;
  std::vector<std::unique_ptr<vector_add::Checker>> checkers_;
};

/// Checks every element of each item, and overwrites it with an answer for the producer to check.
void consume(const Settings& settings, std::uint64_t& wrong) {
  const auto context = StreamContext::open({settings.backend});
  Items items{settings, *context};
  Consumer consumer{settings.name, {}, 60s};
  while (auto job = consumer.receive(context->stream())) {
    const auto item = static_cast<std::uint32_t>(job->tag());
    items.pass(job->data(), item, {item, ~item, true, true});
    consumer.complete(*std::move(job));
  }
  wrong = items.count_wrong();
}

/// Keeps the budget full until every size has been sent and the time is up.
nlohmann::json flow(Producer& producer, Items& items, Stream stream, Seconds time) {
  const auto start = Clock::now();
  std::uint32_t sent = 0;
  std::size_t bytes = 0;
  const auto more = [&] { return sent < sizes || Clock::now() - start < time; };
  while (more() || producer.outstanding() != 0) {
    const Timeout timeout = producer.outstanding() == 0 ? forever : 0s;
    if (auto slot =
            more() ? producer.acquire(stream, items.bytes(sent), timeout) : Status::closed) {
      items.pass(slot->data(), sent, {0, sent, false, true});
      bytes += items.bytes(sent);
      slot->set_tag(sent++);
      producer.submit(*std::move(slot));
    } else if (producer.outstanding() != 0) {
      const Result result = *producer.collect(stream);
      require(result.outcome() == Outcome::done, "an item did not come back");
      const auto item = static_cast<std::uint32_t>(result.tag());
      items.pass(result.data(), item, {~item, 0, true, false});
    }
  }
  require(items.count_wrong() == 0, "an item came back wrong");
  return {{"items", sent}, {"bytes", bytes}, {"seconds", Seconds{Clock::now() - start}.count()}};
}

void produce(const Settings& settings) {
  const auto context = StreamContext::open({settings.backend});
  Items items{settings, *context};
  Producer producer{settings.name,
                    {.slots = 256, .backend = settings.backend, .max_bytes = settings.budget}};
  producer.wait_for_consumers(1);
  std::string line;
  // Reading flushes the output.
  std::cout << "attached\n";
  std::getline(std::cin, line);
  std::cout << flow(producer, items, context->stream(), settings.time) << '\n';
  std::getline(std::cin, line);
  require(producer.consumers() == 1, "the consumer did not stay attached");
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    require(words.size() == 4 && backend_named(words[0]),
            "arguments: cuda-vmm|host LARGEST_BYTES BUDGET_BYTES SECONDS");
    const Settings settings{backend_named(words[0]).value(), std::stoul(words[1]),
                            std::stoul(words[2]), Seconds{std::stod(words[3])}};
    auto* const wrong = map_shared<std::uint64_t>();
    *wrong = 1;  // Until the consumer has counted.
    start_children(1, settings.time, [&](std::size_t) { consume(settings, *wrong); });
    produce(settings);
    wait_for_children();
    require(*wrong == 0, "the consumer died, or found an item wrong");
    return 0;
  });
}

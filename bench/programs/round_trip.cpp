// The round trip of one 1 MiB buffer in host memory, with nothing else in flight. Each side touches
// one word, so that the handoff is what is timed.
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <boost/interprocess/ipc/message_queue.hpp>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;

namespace {

constexpr std::size_t buffer_bytes = std::size_t{1} << 20;

/// `trip(n)` sends n, and returns what comes back.
template <class Trip>
double trips_per_second(Seconds time, Trip trip) {
  const auto start = Clock::now();
  std::uint64_t trips = 0;
  for (; trips % 64 != 0 || Clock::now() - start < time; ++trips) {
    require(trip(trips) == trips + 1, "a buffer came back wrong");
  }
  return static_cast<double>(trips) / Seconds{Clock::now() - start}.count();
}

double through_baton(const std::string& name, std::size_t consumers, Seconds time) {
  start_children(consumers, time, [&](std::size_t) {
    Consumer consumer{name};
    while (auto job = consumer.receive(nullptr)) {
      ++*job->data<std::uint64_t>();
      consumer.complete(*std::move(job));
    }
  });
  Producer producer{name, {.slots = 1, .slot_bytes = buffer_bytes, .backend = Backend::host}};
  producer.wait_for_consumers(consumers);
  return trips_per_second(time, [&](std::uint64_t number) {
    Slot slot = *producer.acquire(nullptr);
    *slot.data<std::uint64_t>() = number;
    producer.submit(std::move(slot));
    return *producer.collect(nullptr)->data<std::uint64_t>();
  });
}

/// A queue of indices, which only forked processes can reach.
class IndexQueue {
 public:
  explicit IndexQueue(const std::string& name)
      : queue_{boost::interprocess::create_only, name.c_str(), 64, sizeof(int)} {
    boost::interprocess::message_queue::remove(name.c_str());
  }

  void send(int index) { queue_.send(&index, sizeof(index), 0); }
  int receive() {
    int index = 0;
    std::size_t bytes = 0;
    unsigned priority = 0;
    queue_.receive(&index, sizeof(index), bytes, priority);
    return index;
  }

 private:
  boost::interprocess::message_queue queue_;
};

double through_message_queues(const std::string& name, std::size_t consumers, Seconds time) {
  auto* const buffer = map_shared<std::uint64_t>(buffer_bytes / sizeof(std::uint64_t));
  IndexQueue there{name};
  IndexQueue back{name};
  start_children(consumers, time, [&](std::size_t) {
    for (int index = 0; (index = there.receive()) >= 0; back.send(index)) {
      ++buffer[index];
    }
  });
  const double rate = trips_per_second(time, [&](std::uint64_t number) {
    *buffer = number;
    there.send(0);
    return buffer[back.receive()];
  });
  for (std::size_t consumer = 0; consumer < consumers; ++consumer) {
    there.send(-1);
  }
  return rate;
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    require(words.size() == 3 && (words[0] == "baton" || words[0] == "message_queue"),
            "arguments: baton|message_queue CONSUMERS SECONDS");
    const double rate = (words[0] == "baton" ? through_baton : through_message_queues)(
        "bench-" + std::to_string(getpid()), std::stoul(words[1]), Seconds{std::stod(words[2])});
    wait_for_children();
    std::printf("{\"jobs_per_second\": %.1f}\n", rate);
    return 0;
  });
}

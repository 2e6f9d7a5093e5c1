// Which consumer gets a job.
#include <algorithm>
#include <map>

#include "shared/backend/host/busy_stream.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Dispatching);

/// Sends `laps` full pools, one after the other, and counts the jobs by consumer.
std::map<int, std::size_t> send_laps(Sender& sender, std::size_t slots, int laps) {
  std::map<int, std::size_t> jobs;
  for (int lap = 0; lap < laps; ++lap) {
    sender.work.finish();
    SlotBatch batch = *sender.producer.acquire_batch(sender.work.stream(), slots, patience);
    sender.producer.submit(std::move(batch));
    while (sender.producer.outstanding() != 0) {
      ++jobs[sender.collect().consumer_pid()];
    }
    std::this_thread::sleep_for(2ms);
  }
  return jobs;
}

std::vector<Process> start(int count, const std::function<void()>& body) {
  std::vector<Process> processes;
  while (std::ssize(processes) < count) {
    processes.emplace_back(body);
  }
  return processes;
}

TEST_P(Dispatching, even_shares_single_jobs_and_batches) {
  const auto consumers = start(3, [&] { serve(); });
  const Process producer{[&] {
    auto given = options(30);
    given.dispatch = Dispatch::even;
    Sender sender{name(), given};
    ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
    for (const std::size_t slots : {1, 30}) {
      auto jobs = send_laps(sender, slots, 60);
      for (const Process& consumer : consumers) {
        EXPECT_GE(jobs[consumer.pid()], slots * 60 / 6) << "with batches of " << slots;
      }
    }
  }};
}

/// The share of the jobs that the busiest consumer did.
double largest_share(const std::map<int, std::size_t>& jobs) {
  double most = 0;
  double all = 0;
  for (const auto& [pid, count] : jobs) {
    most = std::max(most, static_cast<double>(count));
    all += static_cast<double>(count);
  }
  return most / all;
}

TEST_P(Dispatching, adaptive_spreads_work_that_is_slow_on_the_host) {
  const auto consumers = start(3, [&] {
    Consumer taker = attach();
    while (auto jobs = taker.receive_batch(nullptr)) {
      std::this_thread::sleep_for(jobs->size() * 3ms);
      taker.complete(std::move(*jobs));
    }
  });
  const Process producer{[&] {
    Sender sender{name(), options(30)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
    auto jobs = send_laps(sender, 30, 10);
    for (const Process& consumer : consumers) {
      EXPECT_GE(jobs[consumer.pid()], 50U);
    }
  }};
}

/// Lets the consumers time their jobs, and returns the median of `largest_share` over some laps.
double usual_largest_share(Sender& sender, std::size_t slots) {
  send_laps(sender, slots, 10);
  std::vector<double> shares(15);
  std::ranges::generate(shares, [&] { return largest_share(send_laps(sender, slots, 1)); });
  std::ranges::sort(shares);
  return shares[shares.size() / 2];
}

TEST_P(Dispatching, adaptive_leaves_light_work_to_one_consumer) {
  const auto consumers = start(3, [&] {
    Consumer taker = attach();
    while (auto jobs = taker.receive_batch(nullptr)) {
      taker.complete(std::move(*jobs));
    }
  });
  const Process producer{[&] {
    Sender sender{name(), options(12)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
    EXPECT_EQ(usual_largest_share(sender, 12), 1.0);
  }};
}

TEST_P(Dispatching, adaptive_spreads_slow_streams_only_where_they_can_overlap) {
  const auto on_a_gpu = [&] {
    Work work{GetParam()};
    Consumer taker = attach();
    work.stall(1us);  // The first launch is slow on the host.
    while (auto jobs = taker.receive_batch(work.stream())) {
      work.stall(jobs->size() * 3ms);
      taker.complete(std::move(*jobs));
    }
  };
  // Work would wake a thread for each launch, which alone could count as slow on the host.
  const auto on_the_host = [&] {
    Consumer taker = attach();
    std::optional<detail::BusyHostStream> busy{nullptr};
    for (auto ends_at = Clock::now();;) {
      if (auto jobs = taker.receive_batch(nullptr, limits::batch, 1ms)) {
        ends_at = std::max(ends_at, Clock::now()) + jobs->size() * 3ms;
        taker.complete(std::move(*jobs));
      } else if (jobs.status() != Status::timed_out) {
        return;
      } else if (Clock::now() > ends_at) {
        busy.emplace(nullptr);
      }
    }
  };
  const auto consumers = start(3, [&] { on_gpu() ? on_a_gpu() : on_the_host(); });
  const Process producer{[&] {
    Sender sender{name(), options(12)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
    if (on_gpu()) {
      EXPECT_EQ(usual_largest_share(sender, 12), 1.0);
    } else {
      EXPECT_LT(usual_largest_share(sender, 12), 0.55);
    }
  }};
}

TEST_P(Dispatching, a_stopped_waiter_holds_up_nobody) {
  for (const Dispatch dispatch : {Dispatch::adaptive, Dispatch::even}) {
    const auto consumers = start(3, [&] { serve(); });
    const Process producer{[&] {
      auto given = options(8);
      given.dispatch = dispatch;
      Sender sender{name(), given};
      ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
      send_laps(sender, 8, 3);
      // Each in turn is the only one awake, whatever role it had.
      for (const Process& awake : consumers) {
        for (const Process& consumer : consumers) {
          consumer.signal(&consumer == &awake ? SIGCONT : SIGSTOP);
        }
        ASSERT_TRUE(eventually([&] {
          return std::ranges::count(sender.producer.status().consumers, PeerState::stopped,
                                    &PeerStatus::state) == 2;
        }));
        EXPECT_EQ(send_laps(sender, 8, 5)[awake.pid()], 40U);
      }
      for (const Process& consumer : consumers) {
        consumer.signal(SIGCONT);
      }
    }};
  }
}

TEST_P(Dispatching, max_held_counts_leases_and_open_fences) {
  const Flag finished;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach({.max_held = 3});
    JobBatch jobs = *taker.receive_batch(work.stream(), 10, patience);
    EXPECT_EQ(jobs.size(), 3U);
    EXPECT_EQ(taker.receive(work.stream(), 20ms).status(), Status::timed_out);
    work.stall(patience);
    taker.complete(std::move(jobs));
    EXPECT_EQ(taker.receive(work.stream(), 20ms).status(), Status::timed_out);
    work.resume();
    EXPECT_TRUE(taker.receive(work.stream(), patience));
    finished.raise();
  }};
  const Process producer{[&] {
    Producer owner{name(), options(10)};
    owner.submit(*owner.acquire_batch(nullptr, 10, patience));
    finished.await();
  }};
}

}  // namespace
}  // namespace baton::test

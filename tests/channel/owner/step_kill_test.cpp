// Kills a process at each step of the protocol in turn. On a GPU, where every process costs a
// context, a seeded sample of the steps stands in.
#include <baton/channel.hpp>
#include <baton/subscriber.hpp>
#include <random>
#include <set>

#include "shared/util/step.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(StepKill);

std::atomic<int> steps_left{0};

std::string_view counted_steps;

/// Only steps whose names start with `prefix` count.
void die_at_step(int number, std::string_view prefix = {}) {
  steps_left = number;
  counted_steps = prefix;
  detail::step_hook = [](const char* name) {
    // Steps that only read come any number of times, and a death there is one at the step before.
    const std::string_view step = name;
    if (step != "look" && step != "scan" && step != "fence.query" &&
        step.starts_with(counted_steps) && --steps_left == 0) {
      die();
    }
  };
}

/// Calls `attempt(step)` for step 1, 2, ... until it says that its victim lived to the end.
void for_each_step(bool sampled, const std::function<bool(int)>& attempt) {
  std::mt19937 random{2027};
  int step = 1;
  for (; !testing::Test::HasFailure(); step += sampled ? 6 + static_cast<int>(random() % 16) : 1) {
    SCOPED_TRACE("killed at step " + std::to_string(step));
    if (!attempt(step)) {
      break;
    }
  }
  EXPECT_GT(step, 25);
}

TEST_P(StepKill, of_a_consumer_gives_every_job_one_outcome_and_returns_every_slot) {
  constexpr std::uint32_t jobs = 5;
  for_each_step(on_gpu(), [&](int step) {
    const Flag queued;
    Process victim{[&] {
      Work work{GetParam()};
      queued.await();
      die_at_step(step);
      Consumer taker = attach();
      JobBatch batch = *taker.receive_batch(work.stream(), 2, patience);
      Job single = *taker.receive(work.stream(), patience);
      work.stall(2ms);
      for (const JobView job : batch) {
        work.add(job, 1);
      }
      taker.complete(std::move(batch));
      work.finish();
      work.add(single, 1);
      taker.complete(std::move(single));
      std::ignore = *taker.receive(work.stream(), patience);
    }};
    const Flag victim_gone;
    const Process rescuer{[&] {
      const Work warm{GetParam()};
      victim_gone.await();
      serve();
    }};
    const Process producer{[&] {
      Sender sender{name(), options(jobs)};
      sender.send(0, jobs);
      sender.work.finish();
      queued.raise();
      std::multiset<std::uint64_t> tags;
      while (sender.producer.outstanding() != 0) {
        const Result result = sender.collect();
        tags.insert(result.tag());
        if (result.outcome() == Outcome::done) {
          EXPECT_EQ(sender.work.value(result), result.tag() + 1);
        }
      }
      EXPECT_EQ(tags, (std::multiset<std::uint64_t>{0, 1, 2, 3, 4}));
      // Every slot must not only be counted as free, but work again.
      sender.send(10, jobs);
      for (std::uint32_t job = 0; job < jobs; ++job) {
        sender.collect_served();
      }
      EXPECT_TRUE(sender.all_slots_return());
      EXPECT_TRUE(eventually([&] {
        const auto peers = sender.producer.status().consumers;
        return peers.size() == 1 && peers[0].pid == rescuer.pid();
      }));
    }};
    const bool killed = victim.join();
    victim_gone.raise();
    return killed;
  });
}

TEST_P(StepKill, of_a_client_delivers_only_whole_jobs_and_returns_every_slot) {
  for (const bool broadcast : {false, true}) {
    const Flag ready;
    const Flag finished;
    const Process server{[&] {
      auto given = options(6);
      given.broadcast = broadcast;
      given.slots_per_producer = given.slots;
      given.max_queued = broadcast ? 0 : 1;
      Work work{GetParam()};
      const Channel channel{name(), given};
      const auto read_until_finished = [&](auto reader, const auto& hand_on) {
        ready.raise();
        while (finished.count() == 0) {
          if (auto job = reader.receive(work.stream(), 5ms)) {
            EXPECT_EQ(work.value(*job), job->tag());
            hand_on(reader, *std::move(job));
          }
        }
      };
      if (broadcast) {
        const Subscriber idle{name(), {Delivery::latest}, patience};
        read_until_finished(Subscriber{name(), {}, patience}, [](Subscriber&, Sample) {});
      } else {
        read_until_finished(attach(),
                            [](Consumer& taker, Job job) { taker.complete(std::move(job)); });
      }
    }};
    ready.await();
    for_each_step(on_gpu(), [&](int step) {
      const bool killed =
          Process{[&] {
            die_at_step(step);
            Sender client{name(), GetParam()};
            Slot large = *client.producer.acquire(client.work.stream(), 3 * words * 4, patience);
            large.set_tag(step);
            client.work.stall(2ms);
            client.work.fill(large, step);
            client.producer.submit(std::move(large));
            client.send(1000);
            client.producer.cancel(1000);
            broadcast ? client.send(1001) : void(client.collect());
          }}.join();
      // The idle subscriber keeps the newest buffer.
      EXPECT_TRUE(eventually([&] {
        const ChannelStatus status = inspect(name()).value();
        return status.clients.empty() && status.slots.free + status.slots.published == 6 &&
               status.slots.published <= (broadcast ? 1 : 0);
      }));
      return killed;
    });
    Process{[&] {
      Sender client{name(), GetParam()};
      client.send(1);
      EXPECT_TRUE(eventually([&] {
        return client.producer.acquire(nullptr, 2 * words * 4, patience)->capacity() != 0;
      }));
      EXPECT_TRUE(eventually([&] { return client.producer.status().slots.free == 5; }));
    }}.join();
    finished.raise();
  }
}

BATON_ON(ChunkKill, on_host, by_vmm);

TEST_P(ChunkKill, of_a_peer_that_creates_imports_or_unmaps_loses_no_part_of_the_budget) {
  const Flag ready;
  const Flag finished;
  const Process owner{[&] {
                        const Channel channel{name(), growing(4, 8 * mib)};
                        ready.raise();
                        EXPECT_TRUE(eventually([&] { return finished.count() != 0; }, 600s));
                      },
                      600s};
  ready.await();
  // Each item needs the room of the one before, and each is imported by the other peer.
  const auto use_whole_budget = [&] {
    Sender client{name(), GetParam()};
    Consumer taker = attach();
    for (const std::uint32_t size : {6U, 8U}) {
      client.send_sized(size, size * mib);
      Job job = *taker.receive(client.work.stream(), patience);
      client.work.add(job, 1);
      taker.complete(std::move(job));
      client.collect_served();
    }
  };
  const auto is_clean = [&] {
    const ChannelStatus status = inspect(name()).value();
    return status.slots.free == 4 && status.memory.allocated + status.memory.retired == 0;
  };
  int step = 0;
  for (bool killed = true; killed && !HasFailure();) {
    step += on_gpu() ? 2 : 1;
    SCOPED_TRACE("killed at chunk step " + std::to_string(step));
    killed = Process{[&] {
               die_at_step(step, "chunk.");
               use_whole_budget();
             }}.join();
    EXPECT_TRUE(eventually(is_clean));
  }
  EXPECT_GT(step, 15);
  finished.raise();
}

TEST_P(StepKill, of_the_owner_hangs_nobody_and_frees_the_name) {
  for_each_step(on_gpu(), [&](int step) {
    const Flag successor_done;
    const Process consumer{[&] {
      Work work{GetParam()};
      while (successor_done.count() == 0) {
        auto taker = Consumer::attach(name(), {}, 10ms);
        while (auto job = taker ? taker->receive(work.stream()) : Status::closed) {
          EXPECT_EQ(work.value(*job), job->tag());
          work.add(*job, 1);
          taker->complete(std::move(*job));
        }
      }
    }};
    const auto own = [&] {
      Sender sender{name(), options(2)};
      sender.work.stall(2ms);
      sender.send(0, 2);
      sender.collect_served();
      sender.collect_served();
    };
    const bool killed = Process{[&] {
                          die_at_step(step);
                          own();
                        }}.join();
    Process{own}.join();
    successor_done.raise();
    EXPECT_FALSE(inspect(name()));
    return killed;
  });
}

}  // namespace
}  // namespace baton::test

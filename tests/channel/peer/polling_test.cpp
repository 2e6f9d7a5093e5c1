// Descriptors that say when a call would not block, and interrupts.
#include "tests/support/polling.hpp"

#include <fcntl.h>
#include <sys/epoll.h>

#include <algorithm>
#include <baton/subscriber.hpp>
#include <baton/support/descriptor.hpp>
#include <csignal>
#include <deque>
#include <filesystem>
#include <random>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Polling);

TEST_P(Polling, shows_each_call_that_would_not_block_and_no_other) {
  const Flag turns;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    const int fd = taker.fileno();
    EXPECT_TRUE(stays_quiet(fd));
    turns.raise();
    turns.await(2);
    for (int job = 0; job < 2; ++job) {
      ASSERT_TRUE(becomes_readable(fd));
      Job taken = *taker.receive(work.stream(), 0s);
      work.add(taken, 1);
      taker.complete(std::move(taken));
    }
    EXPECT_FALSE(is_readable(fd));
    turns.raise();
    ASSERT_TRUE(becomes_readable(fd));
    EXPECT_EQ(taker.receive(nullptr, 0s).status(), Status::finished);
    EXPECT_FALSE(is_readable(fd));
    turns.raise();
    ASSERT_TRUE(becomes_readable(fd));
    EXPECT_EQ(taker.receive(nullptr, 0s).status(), Status::closed);
    EXPECT_TRUE(is_readable(fd));
  }};
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    const int results = sender.producer.fileno();
    const int slots = sender.producer.acquire_fileno();
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    turns.await(1);
    EXPECT_TRUE(is_readable(slots));
    sender.send(0, 2);
    EXPECT_FALSE(is_readable(slots));
    EXPECT_TRUE(stays_quiet(results));
    turns.raise();
    turns.await(3);
    for (std::uint64_t tag = 0; tag < 2; ++tag) {
      ASSERT_TRUE(becomes_readable(results));
      EXPECT_EQ(sender.work.value(*sender.producer.collect(sender.work.stream(), 0s)), tag + 1);
    }
    EXPECT_FALSE(is_readable(results));
    EXPECT_TRUE(becomes_readable(slots));
    sender.producer.finish();
    EXPECT_TRUE(is_readable(results));
    turns.await(4);
  }};
}

TEST_P(Polling, tells_of_the_owners_death) {
  const Flag polling;
  Process owner{[&] {
    auto given = options(2);
    given.max_producers = 2;
    const Producer producer{name(), given};
    polling.await();
    die();
  }};
  const Process peers{[&] {
    Consumer taker = attach();
    Sender client{name(), GetParam()};
    const std::array descriptors{taker.fileno(), client.producer.fileno()};
    EXPECT_TRUE(std::ranges::none_of(descriptors, [](int fd) { return is_readable(fd); }));
    polling.raise();
    EXPECT_TRUE(std::ranges::all_of(descriptors, becomes_readable));
    EXPECT_EQ(taker.receive(nullptr, 0s).status(), Status::owner_lost);
    EXPECT_EQ(client.producer.collect(nullptr, 0s).status(), Status::owner_lost);
  }};
  EXPECT_TRUE(owner.join());
}

TEST_P(Polling, tells_of_a_job_that_was_lost_with_its_consumer) {
  Process victim{[&] {
    Consumer taker = attach();
    const Job job = *taker.receive(nullptr, patience);
    die();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    const int results = sender.producer.fileno();
    sender.send(1);
    ASSERT_TRUE(becomes_readable(results));
    EXPECT_EQ(sender.producer.collect(nullptr, 0s)->outcome(), Outcome::lost);
  }};
  EXPECT_TRUE(victim.join());
}

BATON_ON(Descriptors, on_host);

TEST_P(Descriptors, agree_with_the_calls_through_random_sequences) {
  const Process process{[&] {
    std::mt19937 random{16};
    for (int round = 0; round < 16; ++round) {
      auto given = options(4);
      given.ordered = (round & 1) != 0;
      given.max_queued = (round & 2) != 0 ? 2 : 0;
      given.dispatch = (round & 4) != 0 ? Dispatch::even : Dispatch::adaptive;
      Producer producer{name(), given};
      Consumer consumer = attach({.max_held = (round & 8) != 0 ? 1 : limits::slots});
      std::deque<Job> held;
      // A call that fails must leave its descriptor quiet, and one that can succeed must be shown.
      const auto check = [](int fd, bool can_succeed, auto call) {
        ASSERT_TRUE(!can_succeed || becomes_readable(fd));
        ASSERT_EQ(is_readable(fd), can_succeed);
        ASSERT_EQ(call(), can_succeed);
      };
      std::size_t queued = 0;
      std::size_t done = 0;
      for (int step = 0; step < 200; ++step) {
        const std::size_t used = queued + held.size() + done;
        switch (random() % 4) {
          case 0:
            check(producer.acquire_fileno(), used < 4 && (given.max_queued == 0 || queued < 2),
                  [&] {
                    auto slot = producer.acquire(nullptr, 0s);
                    return slot && (producer.submit(std::move(*slot)), ++queued, true);
                  });
            break;
          case 1:
            check(consumer.fileno(), queued != 0 && ((round & 8) == 0 || held.empty()), [&] {
              auto job = consumer.receive(nullptr, 0s);
              return job && (held.push_back(std::move(*job)), --queued, true);
            });
            break;
          case 2:
            if (!held.empty()) {
              consumer.complete(std::move(held.front()));
              held.pop_front();
              ++done;
            }
            break;
          default:
            check(producer.fileno(), done != 0,
                  [&] { return producer.collect(nullptr, 0s) && (--done, true); });
        }
        ASSERT_FALSE(HasFatalFailure()) << "round " << round << ", step " << step;
      }
    }
  }};
}

TEST_P(Descriptors, let_one_thread_serve_sixteen_channels) {
  constexpr std::uint32_t jobs = 200;
  const std::array<ChannelName, 16> names;
  const Process producers{[&] {
    std::vector<std::jthread> threads;
    for (const ChannelName& each : names) {
      threads.emplace_back([&] {
        Sender sender{each.text, options(1)};
        for (std::uint32_t tag = 0; tag < jobs; ++tag) {
          sender.send(tag);
          ASSERT_EQ(sender.collect_served(), tag);
        }
      });
    }
  }};
  const Process server{[&] {
    const support::Descriptor events{epoll_create1(0)};
    std::vector<Consumer> consumers;
    for (const ChannelName& each : names) {
      epoll_event wanted{EPOLLIN, {.u64 = consumers.size()}};
      const int fd = consumers.emplace_back(each.text, ConsumerOptions{}, patience).fileno();
      ASSERT_EQ(epoll_ctl(events.get(), EPOLL_CTL_ADD, fd, &wanted), 0);
    }
    Work work{GetParam()};
    std::size_t served = 0;
    for (std::size_t open = names.size(); open != 0;) {
      epoll_event ready{};
      ASSERT_EQ(epoll_wait(events.get(), &ready, 1, 30'000), 1);
      Consumer& consumer = consumers[ready.data.u64];
      if (auto job = consumer.receive(nullptr, 0s)) {
        work.add(*job, 1);
        consumer.complete(std::move(*job));
        ++served;
      } else if (job.status() == Status::closed) {
        epoll_ctl(events.get(), EPOLL_CTL_DEL, consumer.fileno(), nullptr);
        --open;
      }
    }
    EXPECT_EQ(served, jobs * names.size());
  }};
}

TEST_P(Descriptors, serve_a_broadcast_and_a_producer_that_drops_its_oldest) {
  const Process process{[&] {
    auto given = options(2);
    given.broadcast = true;
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    Subscriber subscriber{name()};
    EXPECT_EQ(sender.producer.fileno(), sender.producer.acquire_fileno());
    EXPECT_FALSE(is_readable(subscriber.fileno()));
    sender.send(0, 2);
    EXPECT_TRUE(becomes_readable(sender.producer.fileno()));
    sender.send(2);
    ASSERT_TRUE(becomes_readable(subscriber.fileno()));
    const SampleBatch samples = *subscriber.receive_batch(nullptr, 9, 0s);
    EXPECT_EQ(samples[0].tag(), 1U);
    EXPECT_FALSE(is_readable(subscriber.fileno()));
    EXPECT_EQ(sender.producer.acquire(nullptr, 0s).status(), Status::timed_out);
    EXPECT_TRUE(stays_quiet(sender.producer.fileno()));
  }};
}

TEST_P(Descriptors, last_as_long_as_the_object_and_no_longer) {
  const Process process{[&] {
    const Producer producer{name(), options(2)};
    const auto threads = [] {
      return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/task"});
    };
    std::optional<Consumer> consumer = attach();
    const auto threads_before = threads();
    const int fd = consumer->fileno();
    EXPECT_GT(threads(), threads_before);
    const auto threads_while_polling = threads();
    consumer->leave();
    EXPECT_TRUE(is_readable(fd));
    EXPECT_TRUE(eventually([&] { return threads() < threads_while_polling; }));
    consumer.reset();
    EXPECT_EQ(fcntl(fd, F_GETFD), -1);
  }};
}

BATON_ON(Interrupts, on_host);

TEST_P(Interrupts, from_a_signal_handler_stop_a_consumer_that_waits) {
  const Flag waiting;
  const Process consumer{[&] {
    const Producer producer{name(), options(2)};
    static Consumer* stopped = nullptr;
    Consumer taker = attach();
    stopped = &taker;
    std::signal(SIGTERM, [](int) { stopped->interrupt(); });
    waiting.raise();
    EXPECT_EQ(taker.receive(nullptr, patience).status(), Status::interrupted);
  }};
  waiting.await();
  consumer.signal(SIGTERM);
}

TEST_P(Interrupts, end_the_next_call_once_and_lose_nothing) {
  const Process process{[&] {
    Sender sender{name(), options(2)};
    Consumer taker = attach();
    const int fd = taker.fileno();
    taker.interrupt();
    taker.interrupt();
    EXPECT_TRUE(is_readable(fd));
    EXPECT_EQ(taker.receive(nullptr, 0s).status(), Status::interrupted);
    EXPECT_FALSE(is_readable(fd));
    sender.send(7);
    taker.interrupt();
    EXPECT_EQ(taker.receive(nullptr).status(), Status::interrupted);
    EXPECT_EQ(taker.receive(nullptr, 0s)->tag(), 7U);
    taker.leave();
    taker.interrupt();
    EXPECT_EQ(taker.receive(nullptr).status(), Status::closed);
  }};
}

TEST_P(Interrupts, end_every_wait_of_a_producer_in_every_thread) {
  const Process process{[&] {
    Sender sender{name(), growing(3, mib)};
    Producer& producer = sender.producer;
    sender.send_sized(1, mib);
    const Slot slot = *producer.acquire(nullptr);
    std::atomic<int> ended{0};
    const auto start = [&](auto wait) {
      return std::jthread{[&, wait] {
        EXPECT_EQ(wait(), Status::interrupted);
        ++ended;
      }};
    };
    const auto collector = start([&] { return producer.collect(nullptr, patience).status(); });
    std::this_thread::sleep_for(100ms);
    const std::array others{
        start([&] { return producer.acquire(nullptr, mib, patience).status(); }),
        start([&] { return producer.reallocate(slot, mib, patience); }),
        start([&] { return producer.drain(patience); }),
        start([&] { return producer.wait_for_consumers(1) ? Status::ok : Status::interrupted; })};
    std::this_thread::sleep_for(100ms);
    // A thread that was slow to start its wait needs another.
    EXPECT_TRUE(eventually([&] { return producer.interrupt(), ended == 5; }));
  }};
}

}  // namespace
}  // namespace baton::test

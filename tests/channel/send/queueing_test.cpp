// What the queue promises: its bound, its order, lingering, and jobs that come too late.
#include <baton/channel.hpp>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Queueing);

ChannelOptions in_order(ChannelOptions given) {
  given.results = false;
  given.ordered = true;
  given.slots_per_producer = given.slots;
  return given;
}

void send_behind_a_stall(Sender& sender, Work& slow, std::uint32_t tag) {
  Slot slot = *sender.producer.acquire(slow.stream(), patience);
  slot.set_tag(tag);
  slow.stall(patience);
  sender.producer.submit(std::move(slot));
}

TEST_P(Queueing, producers_that_race_never_pass_max_queued) {
  const Process process{[&] {
    auto given = options(64);
    given.max_queued = 2;
    given.results = false;
    const Channel channel{name(), given};
    std::atomic<int> holding{0};
    std::atomic<int> most{0};
    std::vector<std::jthread> threads;
    while (threads.size() < 4) {
      threads.emplace_back([&] {
        Producer client = *Producer::attach(name(), {}, patience);
        for (int round = 0; round < 3000; ++round) {
          const Slot slot = *client.acquire(nullptr, patience);
          if (const int now = ++holding; now > most) {
            most = now;
          }
          std::this_thread::yield();
          --holding;
        }
      });
    }
    threads.clear();
    EXPECT_LE(most, 2);
    Producer client = *Producer::attach(name(), {}, patience);
    const SlotBatch slots = *client.acquire_batch(nullptr, 8, patience);
    EXPECT_EQ(slots.size(), 2U);
    EXPECT_EQ(client.acquire(nullptr, 20ms).status(), Status::timed_out);
  }};
}

TEST_P(Queueing, results_that_are_submitted_again_wait_for_room_under_max_queued) {
  const Process process{[&] {
    auto given = options(8);
    given.max_queued = 2;
    Sender sender{name(), given};
    Consumer taker = attach();
    for (std::uint32_t tag = 0; tag < 5; ++tag) {
      sender.send(tag);
      taker.complete(*taker.receive(nullptr, patience));
    }
    ResultBatch results = *sender.producer.collect_batch(nullptr, 5, patience);
    ASSERT_EQ(results.size(), 5U);
    const std::jthread submitting{[&] { sender.producer.submit(std::move(results)); }};
    for (std::uint32_t tag = 0; tag < 5; ++tag) {
      EXPECT_TRUE(eventually([&] { return taker.slots().queued == std::min(2U, 5 - tag); }));
      EXPECT_EQ(taker.receive(nullptr, patience)->tag(), tag);
    }
  }};
}

TEST_P(Queueing, a_result_does_not_wait_for_room_that_its_own_producer_is_writing) {
  const Process process{[&] {
    auto given = options(4);
    given.max_queued = 1;
    Sender sender{name(), given};
    Consumer taker = attach();
    sender.send(1);
    taker.complete(*taker.receive(nullptr, patience));
    const Slot next = sender.prepare(2);
    sender.producer.submit(sender.collect());
    EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 1U);
  }};
}

TEST_P(Queueing, a_producers_jobs_arrive_in_order_and_hold_up_no_other_producer) {
  const Process process{[&] {
    const Channel channel{name(), in_order(options(8))};
    Work slow{GetParam()};
    Sender first{name(), GetParam()};
    Sender second{name(), GetParam()};
    Consumer taker = attach();
    send_behind_a_stall(first, slow, 1);
    first.send(2);
    second.send(3);
    EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 3U);
    EXPECT_EQ(taker.receive(nullptr, 50ms).status(), Status::timed_out);
    slow.resume();
    JobBatch oldest = *taker.receive_batch(nullptr, 1, patience);
    taker.requeue(std::move(oldest));
    for (const std::uint64_t tag : {1, 2}) {
      EXPECT_EQ(taker.receive(nullptr, patience)->tag(), tag);
    }
  }};
}

TEST_P(Queueing, a_job_that_dies_with_its_producer_is_reported_in_its_turn) {
  const Flag dead;
  Process victim{[&] {
    Work slow{GetParam()};
    Sender client{name(), GetParam()};
    client.send(1);
    send_behind_a_stall(client, slow, 2);
    client.send(3);
    client.work.finish();
    die();
  }};
  const Process owner{[&] {
    const Channel channel{name(), in_order(options(8))};
    Sender survivor{name(), GetParam()};
    Consumer taker = attach();
    dead.await();
    survivor.send(4);
    EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 1U);
    EXPECT_EQ(taker.receive(nullptr, patience).status(), Status::lost);
    for (const std::uint64_t tag : {3, 4}) {
      EXPECT_EQ(taker.receive(nullptr, patience)->tag(), tag);
    }
    EXPECT_TRUE(survivor.all_slots_return());
    EXPECT_EQ(channel.status().jobs.lost, 1U);
  }};
  victim.join();
  dead.raise();
}

TEST_P(Queueing, lingering_outlasts_the_timeout_for_the_first_job_and_then_ends) {
  const Process process{[&] {
    Sender sender{name(), options(8)};
    Consumer taker = attach();
    sender.send(0);
    ASSERT_TRUE(sender.producer.flush(patience));
    {
      const std::jthread later{[&] {
        std::this_thread::sleep_for(100ms);
        sender.send(1, 3);
      }};
      EXPECT_EQ(taker.receive_batch(nullptr, 4, 1ms, patience)->size(), 4U);
    }
    EXPECT_EQ(taker.receive_batch(nullptr, 4, 1ms, patience).status(), Status::timed_out);
    sender.send(4);
    const auto start = Clock::now();
    EXPECT_EQ(taker.receive_batch(nullptr, 4, patience, 200ms)->size(), 1U);
    EXPECT_GE(Clock::now() - start, 200ms);
    EXPECT_LT(Clock::now() - start, patience);
    // A full batch does not wait the linger out.
    sender.send(5, 2);
    EXPECT_EQ(taker.receive_batch(nullptr, 2, patience, 2 * patience)->size(), 2U);
    EXPECT_LT(Clock::now() - start, patience);
  }};
}

TEST_P(Queueing, a_job_that_comes_after_the_close_is_cancelled_or_without_results_refused) {
  const Process process{[&] {
    for (const bool results : {true, false}) {
      auto given = options(4);
      given.results = results;
      Channel channel{name(), given};
      Sender client{name(), GetParam()};
      Slot late = client.prepare(1);
      channel.close();
      const auto submit = [&] { client.producer.submit(std::move(late)); };
      if (results) {
        submit();
        EXPECT_EQ(client.collect().outcome(), Outcome::cancelled);
      } else {
        EXPECT_TRUE(throws(ErrorCode::misuse, "closed", submit));
      }
    }
  }};
}

TEST_P(Queueing, a_wait_check_ends_a_wait_and_the_next_goes_on) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    Consumer taker = attach();
    {
      const WaitCheck check{[](Timeout) { throw std::runtime_error{"stop"}; }};
      EXPECT_THROW(std::ignore = taker.receive(nullptr), std::runtime_error);
    }
    sender.send(1);
    EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 1U);
  }};
}

}  // namespace
}  // namespace baton::test

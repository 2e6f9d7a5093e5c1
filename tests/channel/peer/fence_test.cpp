// Nobody gets a slot while work on it is still running. Each test holds up a stream, and so fails
// if the fence is removed.
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Fence);

TEST_P(Fence, a_job_submitted_behind_a_slow_kernel_arrives_whole) {
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job job = *taker.receive(work.stream(), patience);
    EXPECT_EQ(work.value(job), 7U);
    taker.complete(std::move(job));
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    sender.work.stall(50ms);
    sender.send(7);
    EXPECT_EQ(sender.collect().outcome(), Outcome::done);
  }};
}

TEST_P(Fence, a_result_waits_for_the_consumers_kernel) {
  const Flag completed;
  const Flag looked;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job job = *taker.receive(work.stream(), patience);
    work.stall(patience);
    work.add(job, 1);
    taker.complete(std::move(job));
    completed.raise();
    looked.await();
    work.resume();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(3);
    completed.await();
    EXPECT_EQ(sender.producer.collect(sender.work.stream(), 100ms).status(), Status::timed_out);
    EXPECT_FALSE(sender.producer.acquire(sender.work.stream(), 10ms));
    // The waiter's own stream is not caught up in the wait.
    sender.work.stall(1ms);
    sender.work.finish();
    looked.raise();
    sender.collect_served();
  }};
}

TEST_P(Fence, a_dropped_lease_is_fenced_on_all_its_streams) {
  const Process producer{[&] {
    Work second{GetParam()};
    Sender sender{name(), options(1)};
    {
      Slot slot = sender.prepare(1);
      sender.work.finish();
      slot.add_stream(second.stream());
      second.stall(patience);
      second.fill(slot, 2);
    }
    EXPECT_EQ(sender.producer.acquire(nullptr, 100ms).status(), Status::timed_out);
    second.resume();
    EXPECT_EQ(sender.work.value(*sender.producer.acquire(nullptr, patience)), 2U);
  }};
}

TEST_P(Fence, more_open_fences_than_events_neither_block_nor_pass_early) {
  constexpr std::uint32_t jobs = 40;
  const Flag submitted;
  const Flag looked;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    submitted.await();
    EXPECT_EQ(taker.receive(work.stream(), 100ms).status(), Status::timed_out);
    looked.raise();
    for (std::uint32_t job = 0; job < jobs; ++job) {
      Job taken = *taker.receive(work.stream(), patience);
      EXPECT_EQ(work.value(taken), taken.tag());
      work.add(taken, 1);
      taker.complete(std::move(taken));
    }
  }};
  const Process producer{[&] {
    Work quick{GetParam()};
    Sender sender{name(), options(jobs)};
    ASSERT_TRUE(eventually([&] {
      const auto peers = sender.producer.status().consumers;
      return !peers.empty() && peers[0].pool_address != 0;
    }));
    sender.work.stall(patience);
    sender.send(1, jobs - 1);
    // This fence takes over an event whose earlier work, on the other stream, is still held up.
    Slot last = *sender.producer.acquire(quick.stream(), patience);
    last.set_tag(jobs);
    quick.stall(20ms);
    quick.fill(last, jobs);
    sender.producer.submit(std::move(last));
    submitted.raise();
    looked.await();
    sender.work.resume();
    for (std::uint32_t job = 0; job < jobs; ++job) {
      sender.collect_served();
    }
  }};
}

TEST_P(Fence, a_stalled_stream_does_not_hold_up_another) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Work slow{GetParam()};
    Sender sender{name(), options(2)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    Slot first = *sender.producer.acquire(slow.stream(), patience);
    first.set_tag(1);
    slow.stall(patience);
    slow.fill(first, 1);
    sender.producer.submit(std::move(first));
    sender.send(2);
    EXPECT_EQ(sender.collect_served(), 2U);
    slow.resume();
    EXPECT_EQ(sender.collect_served(), 1U);
  }};
}

}  // namespace
}  // namespace baton::test

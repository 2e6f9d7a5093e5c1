// Jobs that are dropped, expire or are withdrawn.
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Live);

TEST_P(Live, ordered_results_wait_for_the_slowest) {
  const Flag looked;
  const Process consumer{[&] {
    Consumer taker = attach();
    Job first = *taker.receive(nullptr, patience);
    taker.complete(*taker.receive(nullptr, patience));
    looked.await();
    taker.complete(std::move(first));
  }};
  const Process producer{[&] {
    auto given = options(2);
    given.ordered = true;
    Sender sender{name(), given};
    sender.send(0, 2);
    ASSERT_TRUE(eventually([&] { return sender.producer.status().slots.done == 1; }));
    EXPECT_EQ(sender.producer.collect(nullptr, 20ms).status(), Status::timed_out);
    looked.raise();
    EXPECT_EQ(sender.collect().tag(), 0U);
    EXPECT_EQ(sender.collect().tag(), 1U);
  }};
}

TEST_P(Live, a_full_channel_drops_the_oldest_and_counts_each) {
  const Flag sent;
  const Process consumer{[&] {
    sent.await();
    Work work{GetParam()};
    Consumer taker = attach();
    for (std::uint32_t tag = 96; tag < 100; ++tag) {
      Job job = *taker.receive(work.stream(), patience);
      EXPECT_EQ(work.value(job), tag);
      taker.complete(std::move(job));
    }
  }};
  const Process producer{[&] {
    auto given = options(4);
    given.results = false;
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    sender.send(0, 100);
    sent.raise();
    EXPECT_TRUE(eventually([&] { return sender.producer.status().jobs.done == 4; }));
    EXPECT_EQ(sender.producer.status().jobs.cancelled, 96U);
  }};
}

TEST_P(Live, with_results_a_dropped_job_is_collected_as_cancelled) {
  const Process producer{[&] {
    auto given = options(3);
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    sender.send(0, 3);
    EXPECT_EQ(sender.producer.acquire(nullptr).status(), Status::collect_first);
    const Result result = sender.collect();
    EXPECT_EQ(result.outcome(), Outcome::cancelled);
    EXPECT_EQ(result.tag(), 0U);
    EXPECT_EQ(sender.producer.status().slots.queued, 2U);
  }};
}

TEST_P(Live, expired_and_withdrawn_jobs_end_as_cancelled_and_reach_no_consumer) {
  const Process both{[&] {
    Sender sender{name(), options(4)};
    Consumer taker = attach();
    const auto send_expiring = [&](std::uint32_t tag, Timeout expiry) {
      Slot slot = sender.prepare(tag);
      slot.set_expiry(expiry);
      sender.producer.submit(std::move(slot));
    };
    const auto expect_cancelled = [&](std::uint64_t tag) {
      const Result result = sender.collect();
      EXPECT_EQ(result.tag(), tag);
      EXPECT_EQ(result.outcome(), Outcome::cancelled);
    };
    send_expiring(1, 5ms);
    expect_cancelled(1);

    send_expiring(2, 1ns);
    send_expiring(3, patience);
    sender.send(4);
    const Job job = *taker.receive(nullptr, patience);
    EXPECT_EQ(job.tag(), 3U);
    expect_cancelled(2);
    EXPECT_EQ(sender.producer.cancel(3), 0U);
    EXPECT_EQ(sender.producer.cancel(4), 1U);
    expect_cancelled(4);
    EXPECT_EQ(sender.producer.status().jobs.cancelled, 3U);
  }};
}

}  // namespace
}  // namespace baton::test

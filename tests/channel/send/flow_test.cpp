// Jobs on their way out and back, when nothing goes wrong.
#include <algorithm>
#include <fstream>
#include <set>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Flow);

TEST_P(Flow, one_consumer_changes_jobs_in_place_and_in_order) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), options(40)};
    for (std::uint32_t lap = 0; lap < 5; ++lap) {
      sender.send(lap * 40, 40);
      for (std::uint32_t job = 0; job < 40; ++job) {
        EXPECT_EQ(sender.collect_served(), lap * 40 + job);
      }
    }
    const ChannelStatus status = sender.producer.status();
    EXPECT_EQ(status.jobs.submitted, 200U);
    EXPECT_EQ(status.jobs.done, 200U);
    EXPECT_GT(status.p50_us, 0);
  }};
}

TEST_P(Flow, descriptions_user_bytes_and_constants_arrive) {
  const TensorInfo image{DType::bfloat16, {3, 4, 5}, {1, 15, 3}};
  const TensorInfo answer{DType::int64, {}};
  const std::string note = "frame 7";
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    const Constant weights = taker.constant("weights");
    EXPECT_EQ(weights.tensor(), (TensorInfo{DType::uint32, {100}}));
    EXPECT_EQ(work.value(weights.data(), 400), 9U);
    EXPECT_EQ(work.value(taker.constant("bias").data(), 4), 5U);
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "no constant",
                       [&] { std::ignore = taker.constant("x"); }));
    Job job = *taker.receive(work.stream(), patience);
    EXPECT_EQ(job.tag(), 77U);
    EXPECT_EQ(job.tensor(), image);
    EXPECT_TRUE(std::ranges::equal(job.user_bytes(), std::as_bytes(std::span{note})));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(job.data()) % 256, 0U);
    job.describe(answer);
    taker.complete(std::move(job));
  }};
  const Process producer{[&] {
    const std::vector<std::uint32_t> nines(100, 9);
    const std::uint32_t five = 5;
    auto given = options(1);
    given.constants = {{"bias", {DType::uint32, {}}, &five},
                       {"weights", {DType::uint32, {100}}, nines.data()}};
    Sender sender{name(), given};
    Slot slot = sender.prepare(77);
    slot.describe(image);
    slot.set_user_bytes(std::as_bytes(std::span{note}));
    sender.producer.submit(std::move(slot));
    EXPECT_EQ(sender.collect().tensor(), answer);

    const Slot fresh = *sender.producer.acquire(sender.work.stream(), patience);
    EXPECT_EQ(fresh.tag(), 0U);
    EXPECT_TRUE(fresh.user_bytes().empty());
    EXPECT_EQ(fresh.tensor(), (TensorInfo{DType::uint8, {words * 4}}));
  }};
}

TEST_P(Flow, batches_split_and_are_submitted_again_as_they_are) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), options(600)};
    Work& work = sender.work;
    Producer& owner = sender.producer;
    SlotBatch slots = *owner.acquire_batch(work.stream(), 1000, patience);
    ASSERT_EQ(slots.size(), limits::batch);
    EXPECT_EQ(slots.split_off(10).size(), limits::batch - 10);
    const SlotTable table = slots.table(2, 8);
    for (std::size_t job = 0; job < slots.size(); ++job) {
      work.fill(slots[job], 0);
      EXPECT_TRUE(job < 2 || table.data(job - 2) == slots[job].data());
    }
    owner.submit(std::move(slots));
    while (owner.outstanding() != 0) {
      ResultBatch results = *owner.collect_batch(work.stream(), 10, patience);
      const std::uint64_t laps = results[0].tag() + 1;
      for (const ResultView result : results) {
        result.set_tag(result.tag() + 1);
        EXPECT_EQ(work.value(result), result.tag());
      }
      if (laps < 3) {
        owner.submit(std::move(results));
      }
    }
    EXPECT_GE(owner.status().jobs.done, 30U);
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

TEST_P(Flow, failed_and_dropped_jobs_come_back_failed) {
  const Process consumer{[&] {
    Consumer taker = attach();
    taker.fail(*taker.receive(nullptr, patience), "no such camera");
    std::ignore = *taker.receive(nullptr, patience);
    taker.fail(*taker.receive(nullptr, patience), std::string(255, 'x') + "é");
    taker.complete(*taker.receive(nullptr, patience));
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(4);
    for (const std::string& message :
         {std::string{"no such camera"},
          std::string{"the consumer dropped the job without completing it"},
          std::string(255, 'x')}) {
      Result result = sender.collect();
      EXPECT_EQ(result.outcome(), Outcome::failed);
      EXPECT_EQ(result.message(), message);
      EXPECT_EQ(result.consumer_pid(), consumer.pid());
      EXPECT_EQ(sender.work.value(result), 4U);
      sender.producer.submit(std::move(result));
    }
    const Result result = sender.collect();
    EXPECT_EQ(result.outcome(), Outcome::done);
    EXPECT_EQ(result.message(), "");
  }};
}

TEST_P(Flow, without_results_a_slow_consumer_holds_the_producer_back) {
  const Flag full;
  const Process consumer{[&] {
    full.await();
    Work work{GetParam()};
    Consumer taker = attach();
    std::uint32_t next = 0;
    while (auto job = taker.receive(work.stream())) {
      EXPECT_EQ(work.value(*job), next++);
      taker.complete(std::move(*job));
    }
    EXPECT_EQ(next, 300U);
  }};
  const Process producer{[&] {
    auto given = options(3);
    given.results = false;
    Sender sender{name(), given};
    sender.send(0, 3);
    EXPECT_EQ(sender.producer.acquire(nullptr, 300ms).status(), Status::timed_out);
    full.raise();
    sender.send(3, 297);
    EXPECT_TRUE(throws(ErrorCode::misuse, "no results", [&] { sender.collect(); }));
    EXPECT_EQ(sender.producer.close(patience), 0U);
    EXPECT_TRUE(eventually([&] { return sender.producer.status().jobs.done == 300; }));
  }};
}

TEST_P(Flow, an_acquire_that_needs_the_callers_own_collect_says_so) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    sender.send(0, 2);
    EXPECT_EQ(sender.producer.acquire(nullptr).status(), Status::collect_first);
    sender.collect_served();
    sender.send(2);
    EXPECT_TRUE(
        throws(ErrorCode::misuse, "own collect", [&] { *sender.producer.acquire(nullptr); }));
  }};
}

TEST_P(Flow, one_thread_submits_while_another_collects) {
  constexpr std::uint32_t jobs = 1500;
  const Process first{[&] { serve(); }};
  const Process second{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), options(16)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(2, patience));
    Work work{GetParam()};
    std::set<std::uint64_t> tags;
    std::thread collector{[&] {
      while (tags.size() < jobs) {
        const Result result = *sender.producer.collect(work.stream(), patience);
        EXPECT_EQ(work.value(result), result.tag() + 1);
        ASSERT_TRUE(tags.insert(result.tag()).second);
      }
    }};
    sender.send(0, jobs);
    collector.join();
    EXPECT_EQ(tags.size(), jobs);
  }};
}

TEST_P(Flow, both_ends_work_in_one_process) {
  const Process both{[&] {
    Sender sender{name(), options(4)};
    std::thread first{[&] { serve(); }};
    std::thread second{[&] { serve(); }};
    EXPECT_TRUE(sender.producer.wait_for_consumers(2, patience));
    for (std::uint32_t tag = 0; tag < 20; ++tag) {
      sender.send(tag);
      EXPECT_EQ(sender.collect_served(), tag);
    }
    sender.producer.close();
    first.join();
    second.join();
  }};
}

TEST_P(Flow, throwing_between_acquire_and_submit_costs_no_slot) {
  const Process producer{[&] {
    Sender sender{name(), options(3)};
    for (std::uint32_t attempt = 0; attempt < 10'000; ++attempt) {
      EXPECT_THROW(
          {
            const Slot slot = sender.prepare(attempt);
            throw std::range_error{"bad frame"};
          },
          std::range_error);
    }
    sender.work.finish();
    EXPECT_EQ(sender.producer.acquire_batch(nullptr, 10, patience)->size(), 3U);
  }};
}

TEST_P(Flow, ten_million_jobs_use_no_more_descriptors_or_memory) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer holds on to freed memory";
#endif
  const auto resident_pages = [] {
    std::size_t pages = 0;
    std::ifstream{"/proc/self/statm"} >> pages >> pages;
    return pages;
  };
  const Process consumer{[&] {
    Consumer taker = attach();
    while (auto jobs = taker.receive_batch(nullptr)) {
      taker.complete(std::move(*jobs));
    }
  }};
  const Process producer{[&] {
    Sender sender{name(), options(512)};
    Work& work = sender.work;
    Producer& owner = sender.producer;
    owner.submit(*owner.acquire_batch(work.stream(), 512, patience));
    const auto cycle = [&](std::size_t jobs) {
      for (std::size_t done = 0; done < jobs;) {
        ResultBatch results = *owner.collect_batch(work.stream(), 512, patience);
        done += results.size();
        work.fill(results[0], 1);
        owner.submit(std::move(results));
      }
    };
    cycle(100'000);
    const std::size_t descriptors = count_descriptors();
    const std::size_t pages = resident_pages();
    cycle(10'000'000);
    EXPECT_EQ(count_descriptors(), descriptors);
    EXPECT_LT(resident_pages(), pages + 256);
  }};
}

TEST_P(Flow, a_kept_job_is_handed_on_but_its_slot_is_not_reused_until_it_is_let_go) {
  const Flag looked;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    std::optional first = taker.complete_and_keep(*taker.receive_batch(work.stream(), 1, patience));
    const Kept second = taker.complete_and_keep(*taker.receive_batch(work.stream(), 1, patience));
    looked.await(1);
    work.stall(patience);
    first.reset();
    looked.raise();
    looked.await(3);
    work.resume();
    looked.await(4);
    die();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    sender.send(0, 2);
    EXPECT_EQ(sender.collect().outcome(), Outcome::done);
    EXPECT_EQ(sender.collect().outcome(), Outcome::done);
    EXPECT_EQ(sender.producer.acquire(nullptr, 50ms).status(), Status::timed_out);
    looked.raise();
    looked.await(2);
    EXPECT_EQ(sender.producer.acquire(nullptr, 50ms).status(), Status::timed_out);
    looked.raise();
    EXPECT_EQ(sender.producer.acquire_batch(nullptr, 2, patience)->size(), 1U);
    looked.raise();
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

TEST_P(Flow, misuse_throws_and_leaves_the_lease_alone) {
  const ChannelName other_name;
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    Producer other{other_name.text, {.slots = 1, .slot_bytes = 1, .backend = GetParam()}};
    Slot slot = sender.prepare(1);
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "raise slot_bytes",
                       [&] { slot.describe({DType::float64, {words}}); }));

    EXPECT_TRUE(
        throws(ErrorCode::misuse, "another producer", [&] { other.submit(std::move(slot)); }));
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "at least one",
                       [&] { std::ignore = sender.producer.acquire_batch(nullptr, 0); }));
    // NOLINTBEGIN(bugprone-use-after-move)
    sender.producer.submit(std::move(slot));
    EXPECT_TRUE(throws(ErrorCode::misuse, "handed on", [&] { std::ignore = slot.data(); }));
    EXPECT_TRUE(
        throws(ErrorCode::misuse, "handed on", [&] { sender.producer.submit(std::move(slot)); }));
    // NOLINTEND(bugprone-use-after-move)
    EXPECT_EQ(sender.producer.outstanding(), 1U);
  }};
}

}  // namespace
}  // namespace baton::test

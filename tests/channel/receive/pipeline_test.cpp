// Channels with stages, and jobs that are more than one plain slot.
#include <algorithm>
#include <random>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Pipeline);

TEST_P(Pipeline, passes_the_same_memory_through_every_stage_and_a_failure_skips_the_rest) {
  const Process first{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    while (auto job = taker.receive(work.stream())) {
      work.stall(2ms);
      work.add(*job, 100);
      job->set_reply(std::array{std::byte{7}});
      job->tag() == 3 ? taker.fail(std::move(*job), "bad") : taker.complete(std::move(*job));
    }
  }};
  const Process second{[&] {
    Work work{GetParam()};
    Consumer taker = attach({.stage = 1});
    while (auto job = taker.receive(work.stream())) {
      EXPECT_EQ(work.value(*job), job->tag() + 100);
      EXPECT_EQ(job->reply().size(), 1U);
      taker.complete(std::move(*job));
    }
  }};
  const Process third{[&] { serve({.stage = 2}); }};
  const Process producer{[&] {
    auto given = options(8);
    given.stages = 3;
    given.ordered = true;
    Sender sender{name(), given};
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "no stage 3",
                       [&] { std::ignore = attach({.stage = 3}); }));
    sender.send(0, 8);
    sender.producer.finish();
    for (std::uint32_t tag = 0; tag < 8; ++tag) {
      const Result result = sender.collect();
      EXPECT_EQ(result.tag(), tag);
      EXPECT_EQ(result.outcome(), tag == 3 ? Outcome::failed : Outcome::done);
      EXPECT_EQ(sender.work.value(result), tag + (tag == 3 ? 100 : 101));
    }
    EXPECT_EQ(sender.producer.collect(nullptr).status(), Status::closed);
  }};
}

TEST_P(Pipeline, a_dead_stage_loses_only_what_it_had_not_finished) {
  const Flag completed;
  const Flag lost;
  Process first{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    for (const Timeout stall : {Timeout{5ms}, patience}) {
      Job job = *taker.receive(work.stream(), patience);
      work.finish();
      work.stall(stall);
      taker.complete(std::move(job));
    }
    completed.raise();
    linger();
  }};
  const Process second{[&] {
    lost.await();
    serve({.stage = 1});
  }};
  const Process producer{[&] {
    auto given = options(2);
    given.stages = 2;
    Sender sender{name(), given};
    sender.send(0, 2);
    completed.await();
    first.signal(SIGKILL);
    {
      const Result result = sender.collect();
      EXPECT_EQ(result.outcome(), Outcome::lost);
      EXPECT_EQ(result.tag(), 1U);
    }
    lost.raise();
    EXPECT_EQ(sender.collect_served(), 0U);
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

BATON_ON_EACH_BACKEND(Items);

TEST_P(Items, carry_named_tensors_to_which_a_consumer_can_add) {
  const TensorInfo image{DType::uint32, {10, 3}};
  const TensorInfo boxes{DType::float16, {2, 4}, {1, 2}};
  const Process consumer{[&] {
    Consumer taker = attach();
    Job job = *taker.receive(nullptr, patience);
    const auto tensors = job.tensors();
    ASSERT_EQ(tensors.size(), 2U);
    EXPECT_EQ(tensors[0].name, "image");
    EXPECT_EQ(tensors[0].tensor, image);
    EXPECT_EQ(job.tensor("boxes").tensor, boxes);
    EXPECT_EQ(job.data<char>("boxes"), job.data<char>() + 256);
    EXPECT_EQ(job.add_tensor("score", {DType::float32, {}}), job.data<char>() + 512);
    taker.complete(std::move(job));
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    Slot slot = sender.prepare(0);
    slot.add_tensor("image", image);
    slot.add_tensor("boxes", boxes);
    const auto refused = [&](std::string_view cause, const std::string& label,
                             const TensorInfo& tensor) {
      return throws(ErrorCode::invalid_argument, cause, [&] { slot.add_tensor(label, tensor); });
    };
    EXPECT_TRUE(refused("already", "image", image));
    EXPECT_TRUE(refused("needs 4608 bytes", "huge", {DType::uint32, {words}}));
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "no tensor",
                       [&] { std::ignore = slot.data("score"); }));
    sender.producer.submit(std::move(slot));
    EXPECT_EQ(sender.collect().tensors().size(), 3U);
    EXPECT_TRUE(sender.producer.acquire(nullptr, patience)->tensors().empty());
  }};
}

}  // namespace
}  // namespace baton::test

// Jobs of one size, whose slots go on with their pieces from one job to the next.
#include "shared/util/step.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

constexpr std::size_t slot_count = 16;

std::atomic<std::size_t> pieces_carved{0};

void count_carving(const char* step) {
  pieces_carved += std::string_view{step} == "chunk.carve" ? 1 : 0;
}

/// A producer and a consumer in one process, on a channel that returns results.
struct Loop {
  Loop(const std::string& name, const ChannelOptions& options)
      : sender{name, options}, taker{name} {}

  /// Sends one batch and takes it back, checking each job's data. Returns the number of its runs.
  std::size_t lap(std::size_t count, std::size_t bytes) {
    SlotBatch batch = *sender.producer.acquire_batch(sender.work.stream(), count, bytes, patience);
    EXPECT_EQ(batch.size(), count);
    for (const WriteView slot : batch) {
      EXPECT_EQ(slot.capacity(), bytes);
      EXPECT_EQ(slot.host_capacity(), 0U);
      slot.set_tag(++tag);
      sender.work.fill(slot, tag);
    }
    const std::size_t runs = batch.runs().size();
    sender.producer.submit(std::move(batch));
    for (std::size_t done = 0; done < count; ++done) {
      Job job = *taker.receive(sender.work.stream(), patience);
      EXPECT_EQ(sender.work.value(job), job.tag());
      on_job(job);
      taker.complete(std::move(job));
    }
    for (std::size_t done = 0; done < count; ++done) {
      sender.collect();
    }
    sender.work.finish();
    return runs;
  }

  Sender sender;
  Consumer taker;
  std::function<void(const Job&)> on_job = [](const Job&) {};
  std::uint32_t tag = 0;
};

BATON_ON(Steady, on_host, by_vmm);

TEST_P(Steady, batches_lie_in_one_run_and_come_round_without_being_carved) {
  const Process owner{[&] {
    Loop loop{name(), growing(slot_count, 256 * mib)};
    // Small, so that even under a sanitizer a lap is shorter than the period for renewing.
    constexpr std::size_t bytes = 16384;
    detail::step_hook = count_carving;
    EXPECT_EQ(loop.lap(slot_count, bytes), 1U);
    EXPECT_EQ(pieces_carved, slot_count);
    EXPECT_TRUE(eventually([&] {
      pieces_carved = 0;
      EXPECT_EQ(loop.lap(slot_count, bytes), 1U);
      return pieces_carved == 0;
    }));
  }};
}

TEST_P(Steady, slots_start_afresh_after_another_size_or_other_memory) {
  const Process owner{[&] {
    Loop loop{name(), growing(slot_count, 64 * mib)};
    for (const std::size_t bytes : {4096UL, 4096UL, 4092UL, 4096UL, 8192UL, 4096UL}) {
      loop.lap(slot_count, bytes);
    }
    loop.on_job = [&](const Job& job) {
      EXPECT_EQ(loop.taker.reallocate_host(job, 100, patience), Status::ok);
    };
    loop.lap(slot_count, 4096);
    loop.lap(slot_count, 4096);
  }};
}

TEST_P(Steady, a_trickle_lets_the_memory_of_a_burst_go) {
  const Process owner{[&] {
    Loop loop{name(), growing(slot_count, 64 * mib)};
    const auto allocated = [&] { return loop.sender.producer.status().memory.allocated; };
    const std::size_t pool = allocated();
    loop.lap(slot_count, 2 * mib);
    ASSERT_GE(allocated(), pool + slot_count * 2 * mib);
    EXPECT_TRUE(eventually([&] {
      loop.lap(1, 2 * mib);
      return allocated() <= pool + 8 * mib;
    }));
  }};
}

BATON_ON(HostSteady, on_host);

TEST_P(HostSteady, slots_give_up_the_pieces_that_a_forked_child_sees) {
  const Process owner{[&] {
    Loop loop{name(), growing(1, 16 * mib)};
    const Flag reused;
    std::optional<Process> child;
    loop.lap(1, 4096);
    loop.on_job = [&](const Job& job) {
      if (!child) {
        child.emplace([&, seen = job.data<std::uint32_t>(), tag = job.tag()] {
          reused.await();
          EXPECT_EQ(*seen, tag);
        });
      }
    };
    loop.lap(1, 4096);
    loop.lap(1, 4096);
    reused.raise();
  }};
}

}  // namespace
}  // namespace baton::test

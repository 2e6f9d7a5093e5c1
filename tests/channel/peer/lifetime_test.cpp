// Joining, leaving, closing, and who has a name.
#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>

#include "shared/os/segment_file.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Lifetime);

TEST_P(Lifetime, consumers_come_and_go_with_room_for_one) {
  const Process consumer{[&] {
    Work work{GetParam()};
    for (int visit = 0; visit < 6; ++visit) {
      Consumer taker = attach();
      Job job = *taker.receive(work.stream(), patience);
      work.stall(5ms);
      work.add(job, 1);
      taker.complete(std::move(job));
    }
  }};
  const Process producer{[&] {
    auto given = options(6);
    given.max_peers = 1;
    Sender sender{name(), given};
    sender.send(0, 6);
    // Collected only after every one of those seats has been given up.
    ASSERT_TRUE(eventually([&] {
      const ChannelStatus status = sender.producer.status();
      return status.slots.done == 6 && status.consumers.empty();
    }));
    for (std::uint32_t tag = 0; tag < 6; ++tag) {
      EXPECT_EQ(sender.collect_served(), tag);
    }
    EXPECT_EQ(sender.producer.status().consumers_lost, 0U);
  }};
}

TEST_P(Lifetime, closing_at_once_drains_every_job) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), options(100)};
    sender.send(0, 100);
    EXPECT_EQ(sender.producer.close(patience), 0U);
    EXPECT_FALSE(inspect(name()));
    EXPECT_EQ(sender.producer.acquire(nullptr).status(), Status::closed);
    for (int job = 0; job < 100; ++job) {
      sender.collect_served();
    }
    EXPECT_EQ(sender.producer.collect(nullptr).status(), Status::closed);
  }};
}

TEST_P(Lifetime, closing_cancels_what_nobody_took_by_the_deadline) {
  const Process producer{[&] {
    Sender sender{name(), options(101)};
    sender.send(0, 100);
    Slot late = sender.prepare(100);
    const auto start = Clock::now();
    EXPECT_EQ(sender.producer.close(50ms), 100U);
    EXPECT_GE(Clock::now() - start, 50ms);
    EXPECT_TRUE(
        throws(ErrorCode::misuse, "closed", [&] { sender.producer.submit(std::move(late)); }));
    for (std::uint32_t tag = 0; tag < 100; ++tag) {
      const Result result = sender.collect();
      EXPECT_EQ(result.outcome(), Outcome::cancelled);
      EXPECT_EQ(sender.work.value(result), tag);
    }
    EXPECT_EQ(sender.producer.collect(nullptr).status(), Status::closed);
  }};
}

TEST_P(Lifetime, a_lease_outlives_its_consumer_and_the_producer) {
  const Flag taken;
  const Flag closed;
  const Flag read;
  const Process consumer{[&] {
    Work work{GetParam()};
    const Job job = *attach().receive(work.stream(), patience);
    taken.raise();
    closed.await();
    EXPECT_EQ(work.value(job), 8U);
    read.raise();
  }};
  const Process producer{[&] {
    {
      Sender sender{name(), options(1)};
      sender.send(8);
      taken.await();
    }
    closed.raise();
    read.await();
  }};
}

TEST_P(Lifetime, a_full_channel_and_a_name_in_use_are_refused) {
  const Process both{[&] {
    auto given = options(1);
    given.max_peers = 1;
    const Producer producer{name(), given};
    const Consumer seated = attach();
    EXPECT_TRUE(throws(ErrorCode::channel_full, "max_peers", [&] { std::ignore = attach(); }));
    EXPECT_TRUE(
        throws(ErrorCode::name_in_use, "live owner", [&] { Producer{name(), given}.close(); }));
    EXPECT_FALSE(remove_if_dead(name()));
    EXPECT_EQ(std::filesystem::status(detail::segment_path(name())).permissions(),
              std::filesystem::perms{0600});
  }};
}

TEST_P(Lifetime, a_pool_larger_than_memory_is_refused_and_leaves_nothing) {
  const Process producer{[&] {
    auto given = options(1024);
    given.slot_bytes = std::size_t{1} << 33;
    EXPECT_TRUE(
        throws(ErrorCode::out_of_memory, "8.0 TiB", [&] { Producer{name(), given}.close(); }));
    EXPECT_FALSE(inspect(name()));
  }};
}

TEST_P(Lifetime, a_forked_child_gets_an_error_and_harms_nothing) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    std::optional<Sender> sender{std::in_place, name(), options(1)};
    std::optional<Slot> slot = sender->prepare(5);
    Process{[&] {
      const bool refused = throws(ErrorCode::misuse, "fork", [&] { sender->send(1); });
      slot.reset();
      {
        const Producer dropped = std::move(sender->producer);
      }
      _exit(refused ? 0 : 1);
    }}.join();
    ASSERT_TRUE(sender->producer.wait_for_consumers(1, patience));
    EXPECT_EQ(inspect(name()).value().slots.writing, 1U);
    sender->producer.submit(std::move(*slot));
    EXPECT_EQ(sender->collect_served(), 5U);
  }};
}

TEST_P(Lifetime, an_idle_consumer_sleeps) {
  const Flag measured;
  const Process consumer{[&] {
    Consumer taker = attach();
    rusage before{};
    rusage after{};
    const auto start = Clock::now();
    getrusage(RUSAGE_THREAD, &before);
    EXPECT_EQ(taker.receive(nullptr, 500ms).status(), Status::timed_out);
    getrusage(RUSAGE_THREAD, &after);
    EXPECT_GE(Clock::now() - start, 500ms);
    EXPECT_GT(after.ru_nvcsw - before.ru_nvcsw, 0);
    EXPECT_LT(after.ru_nvcsw - before.ru_nvcsw, 50);
    measured.raise();
  }};
  const Process producer{[&] {
    const Producer owner{name(), options(1)};
    measured.await();
  }};
}

BATON_ON_GPU(GpuLifetime);

TEST_P(GpuLifetime, a_hidden_gpu_is_named_and_found_again_by_its_uuid) {
  const Flag finished;
  const auto uuid = [&] {
    eventually([&] { return inspect(name()).has_value(); });
    return inspect(name()).value().gpu_uuid;
  };
  const Process blind{[&] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    EXPECT_TRUE(throws(ErrorCode::no_device, uuid(), [&] { std::ignore = attach(); }));
    finished.raise();
  }};
  const Process sighted{[&] {
    setenv("CUDA_VISIBLE_DEVICES", uuid().c_str(), 1);
    serve();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(1);
    sender.collect_served();
    finished.await();
    EXPECT_EQ(sender.producer.status().consumers_lost, 0U);
  }};
}

}  // namespace
}  // namespace baton::test

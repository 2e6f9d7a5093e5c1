// How memory goes back: when it is idle, when the channel closes, and when a peer dies or forks.
#include <malloc.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <random>

#include "shared/os/segment_file.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

constexpr std::string_view host_chunk = "memfd:baton ";

/// The memory that a segment's file has in /dev/shm.
std::size_t committed(const detail::SegmentFile& file) {
  struct stat info{};
  fstat(file.descriptor(), &info);
  return static_cast<std::size_t>(info.st_blocks) * 512;
}

BATON_ON_EACH_BACKEND(Release);

TEST_P(Release, of_idle_memory_reaches_a_peer_that_makes_no_call) {
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job job = *taker.receive(work.stream(), patience);
    work.add(job, 1);
    taker.complete(std::move(job));
    linger();
  }};
  const Process producer{[&] {
    Sender sender{name(), growing(4, 64 * mib)};
    const std::size_t pool = sender.producer.status().memory.allocated;
    sender.send_sized(1, 40 * mib);
    sender.collect_served();
    EXPECT_EQ(count_mappings(consumer.pid(), host_chunk), on_gpu() ? 0U : 1U);
    // A chunk counts as allocated or retired until every peer has unmapped it.
    EXPECT_TRUE(eventually([&] {
      const MemoryStatus memory = sender.producer.status().memory;
      return memory.allocated == pool && memory.retired == 0;
    }));
    EXPECT_EQ(count_mappings(consumer.pid(), host_chunk) + count_mappings(getpid(), host_chunk),
              0U);
    consumer.signal(SIGKILL);
  }};
}

TEST_P(Release, after_the_close_spares_only_what_a_peer_still_holds) {
  const Flag holding;
  const Flag closed;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    std::optional held = *taker.receive(work.stream(), patience);
    taker.complete(*taker.receive(work.stream(), patience));
    holding.raise();
    closed.await();
    EXPECT_TRUE(eventually([&] { return count_mappings(getpid(), host_chunk) <= 1; }));
    std::this_thread::sleep_for(300ms);
    EXPECT_EQ(work.value(*held), 1U);
    held.reset();
    EXPECT_TRUE(eventually([&] { return count_mappings(getpid(), host_chunk) == 0; }));
  }};
  const Process producer{[&] {
    auto given = growing(4, 64 * mib);
    given.results = false;
    Sender sender{name(), given};
    sender.send_sized(1, 8 * mib);
    sender.send_sized(2, 20 * mib);
    holding.await();
    sender.producer.close();
    closed.raise();
  }};
}

TEST_P(Release, leaves_a_dead_peers_memory_outside_the_budget_and_never_reuses_it) {
  const Flag scribbling;
  const Flag child_ending;
  const Process victim{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    const Job job = *taker.receive(work.stream(), patience);
    if (on_gpu()) {
      work.scribble(job, 666, 5s);
    }
    // The child keeps the kernel alive. On the host it stands in for the kernel.
    if (fork() == 0) {
      scribbling.raise();
      on_gpu() ? std::this_thread::sleep_for(2s) : work.scribble(job, 666, 2s);
      child_ending.raise();
      _exit(0);
    }
    linger();
  }};
  const Process producer{[&] {
    Sender sender{name(), growing(2, 8 * mib)};
    sender.send_sized(1, 8 * mib);
    scribbling.await();
    victim.signal(SIGKILL);
    EXPECT_EQ(sender.collect().outcome(), Outcome::lost);
    const Slot slot = *sender.producer.acquire(sender.work.stream(), 8 * mib, patience);
    EXPECT_EQ(sender.producer.status().memory.retired, 8 * mib);
    EXPECT_EQ(child_ending.count(), 0) << "the whole budget is there without waiting for the child";
    sender.work.fill(slot, 2);
    sender.work.finish();
    child_ending.await();
    EXPECT_EQ(sender.work.value(slot), 2U);
    EXPECT_TRUE(eventually([&] { return sender.producer.status().memory.retired == 0; }));
  }};
}

BATON_ON(HostRelease, on_host);

TEST_P(HostRelease, keeps_what_a_forked_child_sees_intact_and_gives_it_nothing_else) {
  const Process owner{[&] {
    auto given = growing(4, 16 * mib);
    given.results = false;
    Sender sender{name(), given};
    Consumer taker = attach();
    sender.send_sized(1, 4 * mib);
    sender.send_sized(2, 8 * mib);
    Job job = *taker.receive(nullptr, patience);
    taker.complete(*taker.receive(nullptr, patience));
    const auto* const seen = job.data<std::uint32_t>();
    const Flag reused;
    const Process child{[&] {
      reused.await();
      EXPECT_EQ(std::count(seen, seen + mib, 1U), mib);
      EXPECT_LE(count_mappings(getpid(), host_chunk), 2U) << "the job's, for each of two peers";
      for (const auto& file : std::filesystem::directory_iterator{"/proc/self/fd"}) {
        std::error_code gone;
        EXPECT_EQ(read_symlink(file, gone).string().find(host_chunk), std::string::npos);
      }
    }};
    taker.complete(std::move(job));
    for (std::uint32_t tag = 3; tag < 12; ++tag) {
      sender.send_sized(tag, 4 * mib);
      taker.complete(*taker.receive(nullptr, patience));
    }
    reused.raise();
  }};
}

TEST_P(HostRelease, of_a_pool_at_the_close_spares_only_the_slots_that_are_held) {
  const Process owner{[&] {
    auto given = options(8);
    given.slot_bytes = 4 * mib + 256;
    std::optional<Sender> sender{std::in_place, name(), given};
    const auto file = detail::SegmentFile::open(name()).value();
    Consumer idle = attach();
    sender->send(1, 6);
    idle.complete(*idle.receive(nullptr, patience));
    const Job held = *idle.receive(nullptr, patience);
    idle.complete(*idle.receive(nullptr, patience));
    JobBatch viewed = *idle.receive_batch(nullptr, 1, patience);
    const void* const view = viewed[0].data();
    const Kept kept = idle.complete_and_keep(std::move(viewed));
    EXPECT_GT(committed(file), 32 * mib);
    EXPECT_EQ(sender->producer.close(), 2U);
    sender.reset();
    EXPECT_LT(committed(file), 10 * mib);
    Work work{GetParam()};
    EXPECT_EQ(work.value(held), 2U);
    EXPECT_EQ(work.value(view, given.slot_bytes), 4U);
  }};
}

TEST_P(HostRelease, of_slot_records_follows_a_backlog_and_spares_a_slot_in_use) {
  const Process owner{[&] {
    constexpr std::uint32_t backlog = 20'000;
    auto given = growing(limits::growing_slots, 64 * mib);
    given.results = false;
    Sender sender{name(), given};
    Consumer taker = attach();
    const auto file = detail::SegmentFile::open(name()).value();
    const std::size_t at_first = committed(file);
    const auto shrinks_to = [&](std::size_t slots) {
      return eventually([&] { return taker.slots().total == slots; });
    };
    for (int burst = 0; burst < 2; ++burst) {
      for (std::uint32_t tag = 0; tag < backlog; ++tag) {
        sender.send_sized(tag, 100);
      }
      EXPECT_GT(committed(file), at_first + 20 * mib);
      std::optional<Job> held;
      for (std::uint32_t tag = 0; tag < backlog; ++tag) {
        Job job = *taker.receive(nullptr, patience);
        ASSERT_EQ(job.tag(), tag);
        ASSERT_EQ(sender.work.value(job), tag);
        job.index() == 5000 ? void(held = std::move(job)) : taker.complete(std::move(job));
      }
      ASSERT_TRUE(shrinks_to(5001));
      EXPECT_EQ(sender.work.value(held.value()), held->tag());
      taker.complete(*std::move(held));
      ASSERT_TRUE(shrinks_to(1024));
      EXPECT_TRUE(eventually([&] { return committed(file) < at_first + mib; }));
    }
  }};
}

TEST_P(HostRelease, and_growth_go_on_after_the_channels_files_are_deleted) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), growing(4, 64 * mib)};
    sender.send_sized(1, mib);
    sender.collect_served();
    std::size_t removed = 0;
    for (const auto& file : std::filesystem::directory_iterator{"/dev/shm"}) {
      removed += file.path().string().ends_with("." + name()) && remove(file) ? 1 : 0;
    }
    EXPECT_GE(removed, 2U);
    sender.send_sized(2, 30 * mib);
    EXPECT_EQ(sender.collect_served(), 2U);
  }};
}

/// BATON_SOAK_ITEMS overrides the number of items.
TEST_P(HostRelease, keeps_descriptors_mappings_and_the_heap_flat_while_sizes_change) {
  const std::size_t items = from_environment("BATON_SOAK_ITEMS", 200'000);
  // Calls `step` for each item, and compares the process after a tenth of them and at the end.
  const auto expect_flat = [&](const std::function<void(std::size_t)>& step) {
    std::array<std::size_t, 3> early{};
    for (std::size_t item = 0; item < items; ++item) {
      if (item == items / 10) {
        early = {count_descriptors(), count_mappings(getpid()), mallinfo2().uordblks};
      }
      step(item);
    }
    // The number of chunks wanders with the sizes.
    EXPECT_LE(count_descriptors(), early[0] + 32);
    EXPECT_LE(count_mappings(getpid()), early[1] + 32);
    EXPECT_LE(mallinfo2().uordblks, early[2] + mib / 8);
  };
  const Process consumer{[&] {
                           Consumer taker = attach();
                           expect_flat([&](std::size_t item) {
                             Job job = *taker.receive(nullptr, patience);
                             ASSERT_EQ(job.data<std::size_t>()[job.tag()], item);
                             taker.complete(std::move(job));
                           });
                         },
                         1200s};
  const Process producer{[&] {
                           auto given = growing(64, 32 * mib);
                           given.results = false;
                           given.drain_timeout = patience;
                           Producer sender{name(), given};
                           std::mt19937 random{13};
                           expect_flat([&](std::size_t item) {
                             const std::size_t most = std::size_t{2}
                                                      << random() % (item % 5000 == 0 ? 22 : 16);
                             const std::size_t count = 1 + random() % most;
                             Slot slot = *sender.acquire(nullptr, count * sizeof item, patience);
                             slot.set_tag(count - 1);
                             slot.data<std::size_t>()[count - 1] = item;
                             sender.submit(std::move(slot));
                           });
                           EXPECT_LE(sender.status().memory.allocated, 32 * mib);
                         },
                         1200s};
}

}  // namespace
}  // namespace baton::test

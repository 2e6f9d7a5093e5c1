// The owner dies.
#include <unistd.h>

#include <fstream>

#include "shared/os/segment_file.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(OwnerCrash);

bool has_mapped_a_segment() {
  std::ifstream maps{"/proc/self/maps"};
  for (std::string line; std::getline(maps, line);) {
    if (line.find("/dev/shm/") != std::string::npos && line.find("cuda") == std::string::npos) {
      return true;
    }
  }
  return false;
}

TEST_P(OwnerCrash, an_idle_consumer_is_told_and_unmaps) {
  constexpr std::size_t pool_bytes = std::size_t{2} << 30;
  const Process consumer{[&] {
    Consumer taker = attach();
    EXPECT_TRUE(has_mapped_a_segment());
    const std::size_t free_before = available_memory(GetParam());
    EXPECT_EQ(taker.receive(nullptr).status(), Status::owner_lost);
    EXPECT_EQ(taker.receive_batch(nullptr).status(), Status::owner_lost);
    EXPECT_FALSE(has_mapped_a_segment());
    EXPECT_TRUE(!on_gpu() || eventually([&] {
      return available_memory(GetParam()) > free_before + pool_bytes / 4 * 3;
    }));
    EXPECT_TRUE(throws(ErrorCode::misuse, "unmapped", [&] { std::ignore = taker.constant("b"); }));
  }};
  const Process producer{[&] {
    auto given = options(1);
    given.slot_bytes = on_gpu() ? pool_bytes : 1;
    Producer owner{name(), given};
    ASSERT_TRUE(owner.wait_for_consumers(1, patience));
    die();
  }};
}

TEST_P(OwnerCrash, a_new_owner_starts_over_the_remains_and_refuses_old_leases) {
  const Flag holding;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer old = attach();
    Job job = *old.receive(work.stream(), patience);
    holding.raise();
    EXPECT_EQ(old.receive(work.stream()).status(), Status::owner_lost);
    Consumer fresh = attach();
    EXPECT_TRUE(throws(ErrorCode::misuse, "another", [&] { fresh.complete(std::move(job)); }));
    Job next = *fresh.receive(work.stream(), patience);
    work.add(next, 1);
    fresh.complete(std::move(next));
  }};
  Process first{[&] {
    Sender sender{name(), options(2)};
    sender.send(1);
    holding.await();
    // A second job's fence never passes, and a forked child outlives the owner.
    sender.work.stall(1s);
    sender.send(2);
    if (fork() == 0) {
      std::this_thread::sleep_for(1500ms);
      _exit(0);
    }
    die();
  }};
  EXPECT_TRUE(first.join());
  // Well before the child ends; but it has to run to let go of the lock.
  EXPECT_TRUE(eventually([&] { return !inspect(name()).value().owner_alive; }, 1s));
  const Process second{[&] {
    Sender sender{name(), options(1)};
    EXPECT_EQ(count_driver_files(first.pid()), 0U);
    sender.send(3);
    EXPECT_EQ(sender.collect_served(), 3U);
  }};
}

TEST(OwnerRace, of_many_that_race_for_a_dead_owners_name_exactly_one_wins) {
  const ChannelName name;
  constexpr int rivals = 4;
  for (int round = 0; round < 25; ++round) {
    const Flag ready;
    const Flag decided;
    const Flag won;
    std::vector<Process> owners;
    while (owners.size() < rivals) {
      owners.emplace_back([&] {
        for (ready.raise(); ready.count() < rivals;) {
          std::this_thread::yield();
        }
        try {
          const Producer owner{name.text, {.slots = 1, .slot_bytes = 1, .backend = Backend::host}};
          won.raise();
          decided.raise();
          decided.await(rivals);
          EXPECT_EQ(inspect(name.text).value().owner.pid, getpid());
          die();
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::name_in_use) << error.what();
          decided.raise();
        }
      });
    }
    owners.clear();
    ASSERT_EQ(won.count(), 1);
  }
}

}  // namespace
}  // namespace baton::test

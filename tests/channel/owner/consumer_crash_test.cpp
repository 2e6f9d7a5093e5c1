// A consumer dies, faults or stops.
#include <unistd.h>

#include <algorithm>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(ConsumerCrash);

void expect_lost(const Result& result, std::uint64_t tag, int pid) {
  EXPECT_EQ(result.outcome(), Outcome::lost);
  EXPECT_EQ(result.tag(), tag);
  EXPECT_EQ(result.consumer_pid(), pid);
  EXPECT_TRUE(throws(ErrorCode::misuse, "no memory", [&] { std::ignore = result.data(); }));
}

TEST_P(ConsumerCrash, its_finished_job_stays_done_the_rest_are_lost_and_a_replacement_goes_on) {
  const Flag holding;
  const Flag reported;
  Process victim{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job finished = *taker.receive(work.stream(), patience);
    Job running = *taker.receive(work.stream(), patience);
    const Job held = *taker.receive(work.stream(), patience);
    work.stall(10ms);
    work.add(finished, 1);
    taker.complete(std::move(finished));
    work.finish();
    work.stall(patience);
    taker.complete(std::move(running));
    holding.raise();
    linger();
  }};
  const Process replacement{[&] {
    reported.await();
    serve();
  }};
  const Process producer{[&] {
    auto given = options(5);
    given.max_peers = 1;
    Sender sender{name(), given};
    sender.send(0, 2);
    Slot noted = sender.prepare(2);
    noted.set_user_bytes(std::array{std::byte{42}});
    sender.producer.submit(std::move(noted));
    sender.send(3, 2);
    holding.await();
    victim.signal(SIGKILL);
    ASSERT_TRUE(eventually([&] { return sender.producer.status().slots.quarantined == 2; }));
    expect_lost(sender.collect(), 1, victim.pid());
    {
      Result lost = sender.collect();
      expect_lost(lost, 2, victim.pid());
      EXPECT_TRUE(std::ranges::equal(lost.user_bytes(), std::array{std::byte{42}}));
      EXPECT_TRUE(
          throws(ErrorCode::misuse, "new slot", [&] { sender.producer.submit(std::move(lost)); }));
    }
    // The seat changes hands before the finished job is collected.
    reported.raise();
    ASSERT_TRUE(eventually([&] { return sender.producer.status().slots.done == 3; }));
    for (const std::uint64_t tag : {0, 3, 4}) {
      EXPECT_EQ(sender.collect_served(), tag);
    }
    EXPECT_TRUE(sender.all_slots_return());
    EXPECT_EQ(sender.producer.status().jobs.lost, 2U);
    EXPECT_TRUE(eventually([&] { return count_driver_files(victim.pid()) == 0; }));
  }};
}

TEST_P(ConsumerCrash, exiting_without_closing_loses_the_job) {
  const auto learnt_at = shared<std::atomic<Clock::time_point>>();
  Process quitter{[&] {
    Consumer taker = attach();
    const Job job = *taker.receive(nullptr, patience);
    _exit(0);
  }};
  Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(1);
    expect_lost(sender.collect(), 1, quitter.pid());
    *learnt_at = Clock::now();
    EXPECT_TRUE(sender.all_slots_return());
  }};
  quitter.join();
  const auto exited_at = Clock::now();
  producer.join();
  std::cout << "reported " << (learnt_at->load() - exited_at) / 1us << " us after the exit\n";
}

TEST_P(ConsumerCrash, a_process_that_execs_is_gone_too) {
  Process changeling{[&] {
    Consumer taker = attach();
    const Job job = *taker.receive(nullptr, patience);
    execlp("sleep", "sleep", "60", nullptr);
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(1);
    expect_lost(sender.collect(), 1, changeling.pid());
    EXPECT_TRUE(sender.all_slots_return());
    changeling.signal(SIGKILL);
  }};
}

TEST_P(ConsumerCrash, a_repeatable_job_is_retried_a_bounded_number_of_times) {
  const auto crash = [&] {
    Consumer taker = attach();
    const Job job = *taker.receive(nullptr, patience);
    die();
  };
  const Flag given_up;
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    for (const std::uint32_t tag : {1, 2}) {
      Slot slot = sender.prepare(tag);
      slot.set_repeatable(1);
      sender.producer.submit(std::move(slot));
      EXPECT_EQ(sender.collect().outcome(), tag == 1 ? Outcome::lost : Outcome::done);
      given_up.raise();
    }
    EXPECT_EQ(sender.producer.status().jobs.retried, 2U);
  }};
  for (int attempt = 0; attempt < 3; ++attempt) {
    EXPECT_TRUE(Process{crash}.join());
  }
  EXPECT_EQ(given_up.count(), 1);
  const Process survivor{[&] { serve(); }};
}

TEST_P(ConsumerCrash, without_results_losses_are_counted_and_slots_return) {
  const Process victim{[&] {
    Consumer taker = attach();
    const Job job = *taker.receive(nullptr, patience);
    die();
  }};
  const Process producer{[&] {
    auto given = options(1);
    given.results = false;
    Sender sender{name(), given};
    sender.send(1);
    EXPECT_TRUE(sender.producer.acquire(nullptr, patience));
    EXPECT_EQ(sender.producer.status().jobs.lost, 1U);
  }};
}

TEST_P(ConsumerCrash, a_stopped_one_is_overdue_and_keeps_only_its_own_slots) {
  const Flag stopping;
  const Process sleeper{[&] {
    Work work{GetParam()};
    Consumer taker = attach({.max_held = 2});
    JobBatch jobs = *taker.receive_batch(work.stream(), 8, patience);
    stopping.raise();
    raise(SIGSTOP);
    for (const JobView job : jobs) {
      work.add(job, 1);
    }
    taker.complete(std::move(jobs));
  }};
  const Process other{[&] {
    stopping.await();
    serve();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(8)};
    Work& work = sender.work;
    Producer& owner = sender.producer;
    SlotBatch slots = *owner.acquire_batch(work.stream(), 8, patience);
    for (const WriteView slot : slots) {
      work.fill(slot, 0);
    }
    slots[0].set_deadline(50ms);
    owner.submit(std::move(slots));
    EXPECT_TRUE(
        eventually([&] { return owner.collect(nullptr, 1ms).status() == Status::overdue; }));
    ASSERT_TRUE(eventually([&] {
      std::ignore = owner.collect_batch(nullptr, 8, 1ms);
      return owner.outstanding() == 2;
    }));
    for (std::uint32_t tag = 10; tag < 40; ++tag) {
      sender.send(tag);
      EXPECT_EQ(sender.collect_served(), tag);
    }
    const auto overdue = owner.overdue();
    ASSERT_EQ(overdue.size(), 1U);
    EXPECT_EQ(overdue[0].consumer_pid, sleeper.pid());
    const PeerStatus peer = owner.status().consumers.at(0);
    EXPECT_EQ(peer.state, PeerState::stopped);
    EXPECT_EQ(peer.held_slots, (std::vector<std::size_t>{0, 1}));
    sleeper.signal(SIGCONT);
    sender.collect_served();
    sender.collect_served();
    EXPECT_EQ(owner.status().jobs.overdue, 1U);
  }};
}

TEST_P(ConsumerCrash, a_zombie_is_shown_as_one_even_while_the_owner_is_stopped) {
  const Flag serving;
  const Flag finished;
  const Process producer{[&] {
    Producer owner{name(), options(1)};
    ASSERT_TRUE(owner.wait_for_consumers(1, patience));
    serving.raise();
    finished.await();
  }};
  const Process victim{[&] { serve(); }};
  serving.await();
  producer.signal(SIGSTOP);
  EXPECT_TRUE(eventually([&] { return inspect(name())->owner.state == PeerState::stopped; }));
  victim.signal(SIGKILL);
  EXPECT_TRUE(
      eventually([&] { return inspect(name())->consumers.at(0).state == PeerState::zombie; }));
  producer.signal(SIGCONT);
  finished.raise();
}

BATON_ON_GPU(GpuFault);

TEST_P(GpuFault, in_a_consumer_loses_the_job_while_the_process_still_lives) {
  const Flag reported;
  const Process faulty{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job job = *taker.receive(work.stream(), patience);
    work.stall(20ms);
    work.fault();
    taker.complete(std::move(job));
    EXPECT_TRUE(throws(ErrorCode::cuda, "faulted",
                       [&] { std::ignore = taker.receive(nullptr, patience); }));
    reported.await();
  }};
  const Process other{[&] {
    reported.await();
    serve();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(2)};
    sender.send(1);
    expect_lost(sender.collect(), 1, faulty.pid());
    EXPECT_EQ(sender.producer.status().consumers.at(0).state, PeerState::faulted);
    reported.raise();
    sender.send(2);
    EXPECT_EQ(sender.collect_served(), 2U);
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

TEST_P(GpuFault, in_the_producer_never_delivers_the_job) {
  const Process consumer{
      [&] { EXPECT_EQ(attach().receive(nullptr, patience).status(), Status::closed); }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    Slot slot = sender.prepare(1);
    sender.work.stall(20ms);
    sender.work.fault();
    sender.producer.submit(std::move(slot));
    EXPECT_TRUE(throws(ErrorCode::cuda, "faulted", [&] { sender.collect(); }));
  }};
}

}  // namespace
}  // namespace baton::test

// Random kills and stops, with work in flight. BATON_CHAOS_FAULTS and BATON_CHAOS_SEED override the
// number of faults and the seed.
#include <unistd.h>

#include <algorithm>
#include <random>
#include <set>
#include <unordered_set>

#include "consumer/vector_add/adder.hpp"
#include "producer/vector_add/workload.hpp"
#include "shared/vector_add/pattern.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

using namespace vector_add;

BATON_ON_EACH_BACKEND(Chaos);

constexpr auto life_limit = 1200s;
constexpr std::size_t slots = 96;
constexpr std::size_t crew_size = 6;

unsigned from_environment(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : static_cast<unsigned>(std::stoul(text));
}

struct Scoreboard {
  std::atomic<std::uint64_t> done;
  std::atomic<std::uint64_t> lost;
  std::atomic<bool> finish;
  std::atomic<bool> crash_owner;
};

void consume_for_ever(const std::string& name, Backend backend, unsigned seed) {
  std::mt19937 random{seed};
  Work work{backend};
  const auto adder = Adder::make(backend, work.stream(), {});
  adder->prepare(DType::int32);
  for (;;) {
    Consumer consumer{name, {.max_held = 12}};
    const Constant addend = consumer.constant(addend_name);
    while (auto jobs = consumer.receive_batch(work.stream(), 1 + random() % 8)) {
      // Stalled first, the add is still to come when the jobs are completed.
      work.stall(std::chrono::microseconds{random() % 300});
      adder->add(DType::int32, {jobs->table(), addend.tensor().elements(), addend.data(), 0});
      consumer.complete(std::move(*jobs));
    }
  }
}

/// Keeps the pool full until told to finish, and accounts for every job.
class Auditor {
 public:
  Auditor(const std::string& name, ChannelOptions options, Scoreboard& score)
      : score_{score},
        backend_{options.backend},
        bench_{Workbench::open({backend_})},
        workload_{make_checked_workload(
            backend_, *bench_, {DType::int32, {backend_ == Backend::host ? 1001 : 500'001}}, {})},
        producer_{name, (workload_->shape_channel(options), options)} {}

  void run() {
    const std::size_t descriptors = count_descriptors();
    const std::size_t memory = available_memory(backend_);
    while ((!score_.finish || !in_flight_.empty()) && !testing::Test::HasFailure()) {
      if (!score_.finish) {
        submit();
      }
      collect();
      if (score_.crash_owner) {
        EXPECT_EQ(workload_->count_wrong_jobs(), 0U);
        submit();
        die();
      }
    }
    EXPECT_EQ(workload_->count_wrong_jobs(), 0U);
    EXPECT_TRUE(eventually([&] {
      const ChannelStatus status = producer_.status();
      return status.slots.free == slots && status.consumers.empty();
    }));
    EXPECT_EQ(producer_.acquire_batch(nullptr, slots, patience)->size(), slots);
    // The driver opens a few files of its own on first use; a leak would be one for each kill.
    EXPECT_TRUE(eventually(
        [&] { return count_descriptors() <= descriptors + (backend_ == Backend::host ? 0 : 8); },
        5s))
        << count_descriptors() << " descriptors, from " << descriptors;
    constexpr std::size_t slack = std::size_t{16} << 20;
    EXPECT_TRUE(backend_ == Backend::host ||
                eventually([&] { return available_memory(backend_) + slack >= memory; }, 5s));
  }

 private:
  void submit() {
    if (auto batch = producer_.acquire_batch(bench_->stream(), slots, 0s)) {
      workload_->fill(*batch, next_job_);
      for (const WriteView slot : *batch) {
        slot.set_tag(next_job_);
        in_flight_.insert(next_job_++);
      }
      producer_.submit(std::move(*batch));
    }
  }

  void collect() {
    auto results = producer_.collect_batch(bench_->stream(), slots, 5ms);
    if (!results) {
      return;
    }
    for (const ResultView result : *results) {
      EXPECT_EQ(in_flight_.erase(result.tag()), 1U) << "a second outcome for " << result.tag();
      EXPECT_EQ(result.outcome(), results->lost() ? Outcome::lost : Outcome::done);
    }
    (results->lost() ? score_.lost : score_.done) += results->size();
    if (!results->lost()) {
      workload_->absorb(*results);
    }
  }

  Scoreboard& score_;
  Backend backend_;
  std::unique_ptr<Workbench> bench_;
  std::unique_ptr<Workload> workload_;
  Producer producer_;
  std::uint64_t next_job_ = 0;
  std::unordered_set<std::uint64_t> in_flight_;
};

TEST_P(Chaos, kills_and_stops_cause_no_wrong_result_no_hang_and_no_leak) {
  const unsigned faults = from_environment("BATON_CHAOS_FAULTS", on_gpu() ? 240 : 10'000);
  std::mt19937 random{from_environment("BATON_CHAOS_SEED", 1)};
  const auto score = shared<Scoreboard>();
  std::set<int> pids;
  std::optional<Process> owner;
  std::array<std::optional<Process>, crew_size> crew;
  const auto start_owner = [&] {
    auto given = options(slots);
    given.dispatch = random() % 2 == 0 ? Dispatch::even : Dispatch::adaptive;
    pids.insert(owner.emplace([&] { Auditor{name(), given, *score}.run(); }, life_limit).pid());
  };
  const auto start_consumer = [&](std::optional<Process>& member) {
    const auto seed = static_cast<unsigned>(random());
    pids.insert(
        member.emplace([&] { consume_for_ever(name(), GetParam(), seed); }, life_limit).pid());
  };
  const auto work_flows = [&] {
    const std::uint64_t before = score->done;
    return eventually([&] { return score->done > before; });
  };
  const auto is_serving = [&](const Process& member) {
    const auto status = inspect(name());
    return status && std::ranges::any_of(status->consumers, [&](const PeerStatus& peer) {
             return peer.pid == member.pid() && peer.jobs != 0;
           });
  };

  start_owner();
  std::ranges::for_each(crew, start_consumer);
  unsigned kills = 0;
  const unsigned owner_lifetime = std::min(faults / 3 + 1, 500U);
  for (unsigned fault = 1; fault <= faults && !HasFailure(); ++fault) {
    EXPECT_TRUE(work_flows()) << "before fault " << fault;
    auto* victim = &crew[random() % crew_size];
    // Most faults should hit a consumer at work, not one that is still starting.
    for (int tries = 0; tries < 4 && !is_serving(**victim); ++tries) {
      victim = &crew[random() % crew_size];
    }
    std::this_thread::sleep_for(std::chrono::microseconds{random() % 1000});
    const auto dice = random() % 100;
    if (fault % owner_lifetime == 0) {
      score->crash_owner = true;
      EXPECT_TRUE(owner->join());
      score->crash_owner = false;
      start_owner();
    } else if (dice < 2) {
      owner->signal(SIGSTOP);
      std::this_thread::sleep_for(5ms);
      owner->signal(SIGCONT);
    } else if (dice < 15) {
      (*victim)->signal(SIGSTOP);
      EXPECT_TRUE(work_flows()) << "with a consumer stopped, at fault " << fault;
      (*victim)->signal(SIGCONT);
    } else {
      (*victim)->signal(SIGKILL);
      EXPECT_TRUE((*victim)->join());
      start_consumer(*victim);
      ++kills;
    }
  }

  score->finish = true;
  EXPECT_TRUE(eventually([&] {
    const JobCounts jobs = inspect(name()).value().jobs;
    return jobs.submitted == jobs.done + jobs.lost;
  }));
  for (auto& member : crew) {
    member->signal(SIGKILL);
    member.reset();
  }
  EXPECT_FALSE(owner->join());
  std::cout << faults << " faults, " << kills << " consumers killed; " << score->done
            << " jobs right, " << score->lost << " lost\n";
  EXPECT_GT(score->lost, 0U);
  EXPECT_FALSE(inspect(name()));
  for (const int pid : on_gpu() ? pids : std::set<int>{}) {
    EXPECT_EQ(count_driver_files(pid), 0U) << "of process " << pid;
  }
}

TEST_P(Chaos, a_slot_stays_quarantined_while_a_forked_child_keeps_its_kernel_alive) {
  constexpr auto kernel_time = 1200ms;
  const Flag scribbling;
  const Flag child_ending;
  const Process victim{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    const Job job = *taker.receive(work.stream(), patience);
    if (on_gpu()) {
      work.scribble(job, 666, 5s);
    }
    if (fork() == 0) {
      scribbling.raise();
      // On the host, the child itself stands in for the kernel.
      on_gpu() ? std::this_thread::sleep_for(kernel_time) : work.scribble(job, 666, kernel_time);
      child_ending.raise();
      _exit(0);
    }
    linger();
  }};
  const Process producer{[&] {
    Sender sender{name(), options(1)};
    sender.send(1);
    scribbling.await();
    victim.signal(SIGKILL);
    EXPECT_EQ(sender.collect().outcome(), Outcome::lost);
    EXPECT_EQ(child_ending.count(), 0) << "the loss is reported without waiting for the child";
    const Slot slot = sender.prepare(2);
    EXPECT_EQ(child_ending.count(), 1);
    sender.work.finish();
    std::this_thread::sleep_for(100ms);
    EXPECT_EQ(sender.work.value(slot), 2U);
  }};
}

}  // namespace
}  // namespace baton::test

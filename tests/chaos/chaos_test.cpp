// Random kills and stops, with work in flight. BATON_CHAOS_FAULTS and BATON_CHAOS_SEED override the
// number of faults and the seed.
#include <unistd.h>

#include <algorithm>
#include <random>
#include <set>

#include "tests/chaos/peers.hpp"

namespace baton::test {
namespace {

/// Starts a channel's processes, and kills and stops them at random.
class Storm {
 public:
  Storm(const std::string& name, const ChannelOptions& options, std::vector<Part> parts)
      : stage_{name, options, *score_}, parts_{std::move(parts)}, peers_(parts_.size()) {
    start_owner();
    for (std::size_t member = 0; member < peers_.size(); ++member) {
      start(member);
    }
  }

  void rage(unsigned faults) {
    const unsigned owner_lifetime = std::min(faults / 3 + 1, 500U);
    for (unsigned fault = 1; fault <= faults && !testing::Test::HasFailure(); ++fault) {
      SCOPED_TRACE("fault " + std::to_string(fault));
      EXPECT_TRUE(work_flows());
      std::this_thread::sleep_for(std::chrono::microseconds{random_() % 1000});
      fault % owner_lifetime == 0 ? replace_owner() : strike();
    }
    EXPECT_TRUE(work_flows());
    subside();
    std::cout << faults << " faults, " << kills_ << " of them kills; " << score_->done
              << " jobs right, " << score_->lost << " lost\n";
  }

 private:
  static constexpr auto life_limit = 1200s;

  void start_owner() {
    stage_.options.dispatch = random_() % 2 == 0 ? Dispatch::even : Dispatch::adaptive;
    const bool produces = std::ranges::count(parts_, Role::producer, &Part::role) == 0;
    pids_.insert(owner_.emplace([&] { own(stage_, produces); }, life_limit).pid());
  }

  void start(std::size_t member) {
    const auto seed = static_cast<unsigned>(random_());
    pids_.insert(
        peers_[member].emplace([&] { play(stage_, parts_[member], seed); }, life_limit).pid());
  }

  bool work_flows() {
    const std::uint64_t before = score_->done;
    return eventually([&] { return score_->done > before; });
  }

  /// Most faults should hit a peer at work, not one that is still starting.
  std::size_t choose_victim() {
    std::size_t member = random_() % peers_.size();
    const auto at_work = [&](const PeerStatus& peer) {
      return peer.pid == peers_[member]->pid() && peer.jobs != 0;
    };
    EXPECT_TRUE(random_() % 10 == 0 || eventually([&] {
                  member = (member + 1) % peers_.size();
                  const ChannelStatus status = inspect(stage_.name).value();
                  return std::ranges::any_of(status.consumers, at_work) ||
                         std::ranges::any_of(status.clients, at_work);
                }));
    return member;
  }

  void strike() {
    const std::size_t member = choose_victim();
    Process& victim = peers_[member].value();
    const auto dice = random_() % 100;
    if (dice >= 15) {
      victim.signal(SIGKILL);
      EXPECT_TRUE(victim.join());
      start(member);
      ++kills_;
      return;
    }
    // A stopped owner, or a stopped subscriber that wants every buffer, rightly holds others up. So
    // does any peer whose jobs take up the budget.
    const Process& stopped = dice < 2 ? owner_.value() : victim;
    stopped.signal(SIGSTOP);
    if (dice < 2 || stage_.grows() ||
        (parts_[member].role == Role::subscriber && parts_[member].delivery == Delivery::every)) {
      std::this_thread::sleep_for(5ms);
    } else {
      EXPECT_TRUE(work_flows()) << "while a " << to_string(parts_[member].role) << " is stopped";
    }
    stopped.signal(SIGCONT);
  }

  void replace_owner() {
    score_->crash_owner = true;
    EXPECT_TRUE(owner_->join());
    score_->crash_owner = false;
    ++kills_;
    start_owner();
    EXPECT_TRUE(eventually([&] {
      const auto status = inspect(stage_.name);
      return status && status->owner_alive;
    }));
  }

  void subside() {
    score_->finish = true;
    const auto producers =
        std::max<std::ptrdiff_t>(std::ranges::count(parts_, Role::producer, &Part::role), 1);
    EXPECT_TRUE(eventually([&] { return score_->settled == producers; })) << "a job has no outcome";
    for (auto& member : peers_) {
      member->signal(SIGKILL);
      member.reset();
    }
    score_->peers_gone = true;
    EXPECT_FALSE(owner_->join());
    EXPECT_FALSE(inspect(stage_.name));
    EXPECT_EQ(score_->wrong, 0U);
    for (const int pid : stage_.options.backend == Backend::host ? std::set<int>{} : pids_) {
      EXPECT_EQ(count_driver_files(pid), 0U) << "of process " << pid;
    }
  }

  std::mt19937 random_{from_environment("BATON_CHAOS_SEED", 1)};
  std::shared_ptr<Scoreboard> score_ = shared<Scoreboard>();
  Stage stage_;
  std::vector<Part> parts_;
  std::optional<Process> owner_;
  std::vector<std::optional<Process>> peers_;
  std::set<int> pids_;
  unsigned kills_ = 0;
};

BATON_ON_EACH_BACKEND(Chaos);

constexpr std::size_t slots = 96;

/// The other shapes get a tenth of the work queue's faults.
unsigned faults_for(bool on_gpu, unsigned divisor) {
  return from_environment("BATON_CHAOS_FAULTS", on_gpu ? 250 : 10'000) / divisor;
}

TEST_P(Chaos, in_a_work_queue_causes_no_wrong_result_no_hang_and_no_leak) {
  Storm{name(), options(slots), std::vector<Part>(6, {Role::consumer})}.rage(
      faults_for(on_gpu(), 1));
}

TEST_P(Chaos, in_a_pipeline) {
  auto given = options(slots);
  given.stages = 2;
  const Part first{Role::consumer, 0};
  const Part second{Role::consumer, 1};
  Storm{name(), given, {first, first, first, second, second, second}}.rage(
      faults_for(on_gpu(), 10));
}

TEST_P(Chaos, among_many_producers) {
  const Part client{Role::producer};
  const Part server{Role::consumer};
  Storm{name(), options(slots), {client, client, client, server, server, server}}.rage(
      faults_for(on_gpu(), 10));
}

TEST_P(Chaos, in_a_broadcast) {
  auto given = options(slots);
  given.broadcast = given.retain = true;
  given.slots_per_producer = slots / 3;
  const Part camera{Role::producer};
  const Part worker{Role::subscriber, 0, Delivery::every, "workers"};
  Storm{
      name(),
      given,
      {camera, camera, worker, worker, {Role::subscriber}, {Role::subscriber, 0, Delivery::latest}}}
      .rage(faults_for(on_gpu(), 10));
}

class GrowingChaos : public OnBackend {
 protected:
  /// So little that chunks are created, imported and retired all the time.
  [[nodiscard]] ChannelOptions tight() const { return growing(slots, (on_gpu() ? 128 : 4) * mib); }
};
BATON_RUN_ON(GrowingChaos, on_host, by_socket, by_vmm);

TEST_P(GrowingChaos, in_a_work_queue) {
  Storm{name(), tight(), std::vector<Part>(4, {Role::consumer})}.rage(faults_for(on_gpu(), 10));
}

TEST_P(GrowingChaos, among_many_producers) {
  const Part client{Role::producer};
  const Part server{Role::consumer};
  Storm{name(), tight(), {client, client, client, server, server}}.rage(faults_for(on_gpu(), 10));
}

TEST_P(GrowingChaos, in_a_broadcast) {
  auto given = tight();
  given.broadcast = given.retain = true;
  given.slots_per_producer = slots / 3;
  const Part camera{Role::producer};
  Storm{
      name(), given, {camera, camera, {Role::subscriber}, {Role::subscriber, 0, Delivery::latest}}}
      .rage(faults_for(on_gpu(), 10));
}

class ForkedChild : public OnBackend {
 protected:
  void expect_quarantine_while_it_lives(bool forks_before_attaching);
};
BATON_RUN_ON(ForkedChild, on_host, by_socket, by_ipc, by_vmm);

void ForkedChild::expect_quarantine_while_it_lives(bool forks_before_attaching) {
  constexpr auto kernel_time = 1200ms;
  const Flag scribbling;
  const Flag child_ending;
  const Process victim{[&] {
    Work work{GetParam()};
    const auto fork_child = [&](const Job* job) {
      if (fork() == 0) {
        scribbling.await();
        // On the host, the child itself stands in for the kernel.
        on_gpu() ? std::this_thread::sleep_for(kernel_time) : work.scribble(*job, 666, kernel_time);
        child_ending.raise();
        _exit(0);
      }
    };
    if (forks_before_attaching) {
      fork_child(nullptr);
    }
    Consumer taker = attach();
    const Job job = *taker.receive(work.stream(), patience);
    if (on_gpu()) {
      work.scribble(job, 666, 5s);
    }
    if (!forks_before_attaching) {
      fork_child(&job);
    }
    scribbling.raise();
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

TEST_P(ForkedChild, keeps_a_slot_quarantined_while_it_keeps_a_kernel_alive) {
  expect_quarantine_while_it_lives(false);
}

class EarlyChild : public ForkedChild {};
BATON_RUN_ON(EarlyChild, by_ipc, by_vmm);

TEST_P(EarlyChild, does_so_too_although_it_was_forked_before_the_attach) {
  expect_quarantine_while_it_lives(true);
}

}  // namespace
}  // namespace baton::test

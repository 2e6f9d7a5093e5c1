// Runs the real slot code under the interleavings of its steps, with a consumer dying at each of
// them. World has the checks: no slot is held twice, reused too early, hidden or lost, each job has
// one outcome, and the jobs of a hand-over keep their order.
#include <gtest/gtest.h>

#include "tests/unit/protocol/explorer.hpp"

namespace baton::test {
namespace {

class Interleaving : public testing::Test {
 protected:
  void SetUp() override {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    GTEST_SKIP() << "the sanitizers cannot follow fibers";
#endif
  }
};

/// A death before each of the victim's steps and after the last, with each fate of its jobs.
std::vector<Scenario> scenarios(std::uint32_t slots) {
  std::vector<Scenario> all;
  for (int steps = 0; steps <= Scenario::steps_in_a_batch(slots); ++steps) {
    for (const bool fence_passes : {false, true}) {
      for (const bool repeatable : {false, true}) {
        all.push_back({slots, steps, fence_passes, repeatable});
      }
    }
  }
  return all;
}

std::string describe(const Scenario& scenario) {
  return "death after " + std::to_string(scenario.victims_steps) + " steps" +
         (scenario.fence_passes ? ", fence passes" : "") +
         (scenario.repeatable ? ", repeatable" : "");
}

void expect_no_violation(std::uint32_t slots, const Search& search) {
  std::size_t states = 0;
  for (const Scenario& scenario : scenarios(slots)) {
    Explorer explorer{scenario, search};
    ASSERT_EQ(explorer.explore(), "") << describe(scenario);
    states += explorer.states();
  }
  std::cout << states << " states\n";
  EXPECT_GT(states, 10'000U);
}

TEST_F(Interleaving, one_slot_survives_every_schedule_and_death) { expect_no_violation(1, {}); }

// With several slots there are too many schedules, so these try all that have few preemptions.
TEST_F(Interleaving, two_slots_survive_every_death_and_three_preemptions) {
  expect_no_violation(2, {.preemptions = 3});
}

TEST_F(Interleaving, three_slots_survive_every_death_and_one_preemption) {
  expect_no_violation(3, {.preemptions = 1});
}

// If the hashes left out something that matters, merging would cut off schedules that end
// differently.
TEST_F(Interleaving, merging_states_loses_no_end_state) {
  for (const Scenario& scenario : scenarios(2)) {
    Explorer merging{scenario, {.preemptions = 2}};
    Explorer plain{scenario, {.preemptions = 2, .merges_states = false}};
    ASSERT_EQ(merging.explore(), "") << describe(scenario);
    ASSERT_EQ(plain.explore(), "") << describe(scenario);
    ASSERT_EQ(merging.end_states(), plain.end_states()) << describe(scenario);
  }
}

}  // namespace
}  // namespace baton::test

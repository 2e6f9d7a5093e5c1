// Runs the real slot code under every interleaving of its steps, with a consumer dying at each of
// them, and checks that no slot is held twice, reused too early or lost.
#include <gtest/gtest.h>
#include <ucontext.h>

#include <unordered_set>

#include "producer/owner/repair/repairs.hpp"
#include "shared/protocol/lane_reader.hpp"
#include "shared/util/step.hpp"

namespace baton::test {
namespace {

using namespace detail;

struct Death {};

constexpr std::uint8_t victim_index = 1;
constexpr std::uint8_t rival_index = 2;
constexpr LaneId queued{SlotState::queued};

struct Scenario {
  int victims_steps;  ///< Before it dies.
  bool fence_passes;
  bool repeatable;
};

/// One slot with a job in it, two consumers, a monitor and a producer.
class World {
 public:
  explicit World(const Scenario& scenario)
      : scenario_{scenario}, layout_{cleared_memory(), geometry()} {
    constexpr std::uint32_t slot = 0;
    layout_.records[slot].retries_allowed = scenario.repeatable ? 1 : 0;
    states_.hand_over({&slot, 1}, SlotWord{}.in(queued));
  }

  /// Works until it dies; the monitor then repairs after it.
  void victim() {
    try {
      consume(victim_index, 0);
    } catch (const Death&) {  // NOLINT(bugprone-empty-catch): the monitor goes on from here
    }
    victim_is_dying_ = true;
    repairs_.take_over(victim_index, Role::consumer, "died");
    step("the victim's kernels end");
    victim_may_write_ = false;
    layout_.peers[victim_index].incarnation.fetch_add(1);
    repairs_.end_quarantines();
  }

  void rival() { consume(rival_index, no_event); }

  void producer() {
    for (const SlotState state : {SlotState::lost, SlotState::done}) {
      if (const auto slot = take({state}, owner_index)) {
        ++outcomes_;
        expect(state == SlotState::lost || !victim_may_write_,
               "a result was read while a kernel wrote it");
        give(*slot, {state == SlotState::lost ? SlotState::quarantined : SlotState::free, 0,
                     owner_index, no_event, 7});
      }
    }
  }

  /// Lets the survivors finish, one at a time.
  void settle() {
    for (int round = 0; round < 2; ++round) {
      repairs_.end_quarantines();
      rival();
      producer();
    }
    expect(outcomes_ == 1, "the job has not exactly one outcome");
    expect(take({SlotState::free}, owner_index).has_value(), "the slot is lost");
  }

  void before_step(bool is_victim) {
    if (is_victim && !victim_is_dying_ && victims_steps_++ == scenario_.victims_steps) {
      throw Death{};
    }
    expect(states_.word(0).state != SlotState::free || !victim_may_write_,
           "a slot was freed while a kernel wrote it");
  }

  [[nodiscard]] std::size_t slot_fingerprint() const {
    SlotWord word = states_.word(0);
    word.stamp = is_resting(word.state) ? word.stamp : 0;  // Else it is the time.
    std::size_t hash = 0;
    mix(hash, word.pack());
    mix(hash, states_.ticket(0));
    return hash;
  }

  [[nodiscard]] std::size_t tickets_drawn() const {
    std::size_t hash = 0;
    for (const Lane& lane : layout_.lanes) {
      mix(hash, lane.next_ticket);
    }
    return hash;
  }

  [[nodiscard]] std::size_t monitors_view(std::size_t hash) const {
    mix(hash, slot_fingerprint());
    mix(hash, states_.count_listed({SlotState::quarantined}) +
                  2 * states_.count_listed({SlotState::retrying}));
    mix(hash, states_.lane({SlotState::done}).next_ticket);
    return hash;
  }

  [[nodiscard]] std::size_t fingerprint() const {
    std::size_t hash = slot_fingerprint();
    mix(hash,
        (victim_may_write_ ? 1 : 0) + 2 * outcomes_ + 8 * layout_.peers[victim_index].incarnation);
    for (std::size_t lane = 0; lane < layout_.lanes.size(); ++lane) {
      const Lane& counters = layout_.lanes[lane];
      mix(hash, counters.next_ticket | counters.published << 8 | counters.changes << 16 |
                    layout_.hints[lane * layout_.geometry.hint_words] << 24);
    }
    return hash;
  }

  static void mix(std::size_t& hash, std::uint64_t value) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }

  const char* violation = nullptr;

 private:
  static const Geometry& geometry() {
    static const Geometry sizes = [] {
      ChannelConfig config{};
      config.slots = config.slot_bytes = config.stages = config.max_producers = 1;
      config.max_peers = 2;
      return Geometry{config};
    }();
    return sizes;
  }

  static void* cleared_memory() {
    struct alignas(128) Line {
      std::array<std::byte, 128> bytes;
    };
    static std::vector<Line> memory;
    memory.assign(geometry().control_bytes / sizeof(Line), {});
    return memory.data();
  }

  void expect(bool condition, const char* otherwise) {
    violation = condition ? violation : otherwise;
  }

  [[nodiscard]] bool passed(SlotWord fence) const {
    return fence.event == no_event || scenario_.fence_passes;
  }

  std::optional<std::uint32_t> take(LaneId lane, std::uint8_t peer) {
    LaneReader reader{states_, lane, [this](SlotWord fence) { return passed(fence); }};
    if (!reader.look(1) || reader.claim(1, {SlotState::working, 0, peer}).empty()) {
      return std::nullopt;
    }
    expect(!holder_ || (holder_ == victim_index && victim_is_dying_), "a slot is held twice");
    holder_ = peer;
    return 0;
  }

  void give(std::uint32_t slot, SlotWord resting) {
    holder_.reset();
    states_.hand_over({&slot, 1}, resting);
  }

  void consume(std::uint8_t peer, std::uint8_t event) {
    if (const auto slot = take(queued, peer)) {
      expect(!victim_may_write_, "a job was run while a kernel wrote it");
      victim_may_write_ = peer == victim_index && !scenario_.fence_passes;
      give(*slot, {SlotState::done, 0, peer, event, 1});
    }
  }

  Scenario scenario_;
  Layout layout_;
  SlotStates states_{layout_};
  Repairs repairs_{layout_, [this](SlotWord fence) { return passed(fence); }};
  std::optional<std::uint8_t> holder_;
  int victims_steps_ = 0;
  bool victim_is_dying_ = false;
  bool victim_may_write_ = false;
  int outcomes_ = 0;
};

/// A depth-first search over schedules. Each actor is a fiber that yields before every step.
class Explorer {
 public:
  explicit Explorer(const Scenario& scenario) : scenario_{scenario} { current = this; }

  /// The first violation, or null.
  const char* explore() {
    std::vector<std::vector<std::size_t>> prefixes{{}};
    while (!prefixes.empty()) {
      const auto prefix = std::move(prefixes.back());
      prefixes.pop_back();
      if (const char* violation = run(prefix, prefixes)) {
        return violation;
      }
    }
    return nullptr;
  }

  [[nodiscard]] std::size_t states() const { return seen_.size(); }

 private:
  struct Actor {
    ucontext_t context{};
    std::vector<char> stack = std::vector<char>(std::size_t{256} << 10);
    bool finished = false;
    std::string_view next_step;
    std::size_t history = 0;  ///< All that it can have seen, which fixes its private state.
  };

  static void act() {
    constexpr std::array roles{&World::victim, &World::rival, &World::producer};
    (*current->world_.*roles.at(current->running_))();
    current->actors_[current->running_].finished = true;
  }

  static void yield(const char* step) {
    current->actors_[current->running_].next_step = step;
    swapcontext(&current->actors_[current->running_].context, &current->scheduler_);
    current->world_->before_step(current->running_ == 0);
  }

  /// Follows `schedule`, then runs on to the end, noting each other choice in a new state.
  const char* run(std::vector<std::size_t> schedule,
                  std::vector<std::vector<std::size_t>>& prefixes) {
    world_.emplace(scenario_);
    for (Actor& actor : actors_) {
      getcontext(&actor.context);
      actor.context.uc_stack = {actor.stack.data(), 0, actor.stack.size()};
      actor.context.uc_link = &scheduler_;
      makecontext(&actor.context, act, 0);
      actor.finished = false;
      actor.history = 0;
      actor.next_step = "start";
    }
    step_hook = yield;
    bool fresh = true;
    for (std::size_t depth = 0; !std::ranges::all_of(actors_, &Actor::finished); ++depth) {
      const std::size_t memory = world_->fingerprint();
      if (depth == schedule.size()) {
        std::size_t state = memory;
        for (const Actor& actor : actors_) {
          World::mix(state, actor.finished ? 1 : actor.history);
        }
        fresh = fresh && seen_.insert(state).second;
        choose(schedule, fresh ? &prefixes : nullptr);
      }
      running_ = schedule[depth];
      World::mix(actors_[running_].history, what_it_reads(memory) + 1);
      swapcontext(&scheduler_, &actors_[running_].context);
    }
    step_hook = nullptr;
    world_->settle();
    return world_->violation;
  }

  /// What the running actor can learn before it next yields. Schedules that differ in nothing else
  /// lead to the same state.
  [[nodiscard]] std::size_t what_it_reads(std::size_t memory) const {
    const std::string_view step = actors_[running_].next_step;
    if (step == "start" || step == "hand_over.word" || step == "hand_over.hint" ||
        step == "hand_over.publish") {
      return 0;
    }
    if (step == "hand_over.ticket") {
      return world_->tickets_drawn();
    }
    // The monitor reads more between its steps than the others do.
    if (running_ == 0) {
      return world_->monitors_view(step == "look" ? memory : 0);
    }
    return step == "look" ? memory
                          : (step == "scan" || step == "claim" ? world_->slot_fingerprint() : 0);
  }

  void choose(std::vector<std::size_t>& schedule,
              std::vector<std::vector<std::size_t>>* others) const {
    const std::size_t depth = schedule.size();
    for (std::size_t actor = 0; actor < actors_.size(); ++actor) {
      if (!actors_[actor].finished && schedule.size() == depth) {
        schedule.push_back(actor);
      } else if (!actors_[actor].finished && others != nullptr) {
        others->push_back(schedule);
        others->back().back() = actor;
      }
    }
  }

  static inline Explorer* current = nullptr;
  Scenario scenario_;
  std::optional<World> world_;
  std::array<Actor, 3> actors_;
  ucontext_t scheduler_{};
  std::size_t running_ = 0;
  std::unordered_set<std::size_t> seen_;
};

TEST(Interleaving, no_schedule_or_death_holds_a_slot_twice_or_loses_it) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers cannot follow fibers";
#endif
  constexpr int steps_in_a_job = 9;
  std::size_t states = 0;
  for (int steps = 0; steps <= steps_in_a_job; ++steps) {
    for (const int variant : {0, 1, 2}) {
      Explorer explorer{{steps, variant == 1, variant == 2}};
      ASSERT_STREQ(explorer.explore(), nullptr)
          << "death after " << steps << " steps, variant " << variant;
      states += explorer.states();
    }
  }
  std::cout << states << " states\n";
  EXPECT_GT(states, 10'000U);
}

}  // namespace
}  // namespace baton::test

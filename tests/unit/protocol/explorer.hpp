// Runs a World under many schedules.
#pragma once

#include <ucontext.h>

#include <set>
#include <string>
#include <unordered_map>

#include "tests/unit/protocol/world.hpp"

namespace baton::test {

/// Which schedules a search tries.
struct Search {
  /// If set, only those that switch at most this often away from an actor that could go on.
  std::optional<unsigned> preemptions = {};
  /// Whether to stop branching in a state that has been seen before.
  bool merges_states = true;
};

/// A depth-first search over schedules. Each actor is a fiber that may be switched at every step.
///
/// A state is the world's fingerprint, and for each actor the history of all that it can have read.
/// Actors are deterministic, so that history stands for their private state.
class Explorer {
 public:
  Explorer(const Scenario& scenario, const Search& search) : scenario_{scenario}, search_{search} {}

  /// The first violation and the schedule that led to it, or empty if there is none.
  std::string explore();

  [[nodiscard]] std::size_t states() const { return seen_.size(); }
  /// The fingerprints of the worlds in which all actors had ended.
  [[nodiscard]] const std::set<std::uint64_t>& end_states() const { return end_states_; }

 private:
  struct Fiber {
    ucontext_t context{};
    std::vector<char> stack = std::vector<char>(std::size_t{256} << 10);
    bool finished = false;
    std::string_view next_step;
  };

  /// The start of a schedule, and what the search needs in order to go on from its last choice.
  struct Path {
    std::vector<World::Actor> schedule;
    std::array<std::uint64_t, World::actors> histories{};
    unsigned preemptions = 0;
  };

  static void start_fiber();
  static void at_step(const char* step);

  /// Replays `path_`, and then runs on to the end. Returns the violation, or null.
  const char* run();
  /// The actor that takes the next step. In a new state, the other choices are saved for later.
  World::Actor choose();
  /// Notes the current state. Returns false if all schedules from it are covered already.
  bool visit();
  void extend(Path& path, World::Actor actor) const;

  static inline Explorer* current = nullptr;
  Scenario scenario_;
  Search search_;
  std::optional<World> world_;
  std::array<Fiber, World::actors> fibers_;
  ucontext_t scheduler_{};
  World::Actor running_ = World::victim;
  Path path_;
  std::size_t depth_ = 0;
  bool branching_ = true;  ///< False once this run has met a state that is covered already.
  std::vector<Path> untried_;
  std::unordered_map<std::uint64_t, unsigned> seen_;  ///< The fewest preemptions, by state.
  std::set<std::uint64_t> end_states_;
};

}  // namespace baton::test

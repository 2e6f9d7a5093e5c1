// The system that the interleaving test explores: the real slot code, its users, and the checks.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "producer/owner/repair/repairs.hpp"
#include "shared/protocol/lane_reader.hpp"

namespace baton::test {

/// What stays fixed during one search.
struct Scenario {
  std::uint32_t slots;  ///< Each starts with a queued job.
  int victims_steps;    ///< How many steps the victim takes before it dies.
  bool fence_passes;    ///< Whether the victim's kernels finish before it dies.
  bool repeatable;      ///< Whether a lost job is retried once.

  /// The steps in which the victim claims and completes all jobs, if nothing stops it.
  static constexpr int steps_in_a_batch(std::uint32_t slots) {
    return 6 + 3 * static_cast<int>(slots);
  }
};

/// Adds `value` to a running hash.
inline void mix(std::uint64_t& hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15 + 1;
  hash ^= hash >> 29;
}

/// A channel whose jobs were submitted in one hand-over, and three actors that work on it:
///
/// - The victim, a consumer, claims a batch and completes it. When it dies, its actor goes on as
///   the monitor that repairs after it.
/// - The rival, another consumer, takes single jobs.
/// - The producer collects lost jobs and results, in batches.
///
/// Only one World may exist at a time.
class World {
 public:
  enum Actor : std::uint8_t { victim, rival, producer };
  static constexpr std::size_t actors = 3;
  static constexpr std::uint32_t most_slots = 3;

  explicit World(const Scenario& scenario);

  /// Runs an actor from start to end. It calls `step` before each access to shared state.
  void act(Actor actor);
  /// Call as the actor resumes from `step`. This is where the victim dies.
  void before_step(Actor actor);
  /// Once all actors have ended: lets the survivors finish, and checks the end state.
  void settle();

  /// A hash of all that the actors share, and all that the checks remember.
  [[nodiscard]] std::uint64_t fingerprint() const;
  /// A hash of at least all that `actor` would read from `step` up to its next step. The sequence
  /// of these values must determine the actor's private state.
  [[nodiscard]] std::uint64_t readable(Actor actor, std::string_view step) const;
  /// The first check that failed, or null.
  [[nodiscard]] const char* violation() const { return violation_; }

 private:
  /// What the checks know about a slot's job, apart from what the code under test says.
  struct Job {
    std::optional<Actor> holder;
    bool victim_may_write = false;
    unsigned outcomes = 0;
    detail::SlotWord handed_as;  ///< The word of its last hand-over by a peer.
    std::size_t position = 0;    ///< Its place in that hand-over.
  };

  void run_victim();
  void run_monitor();
  void run_rival();
  void run_producer();

  [[nodiscard]] bool passed(detail::SlotWord fence) const;
  [[nodiscard]] detail::LaneReader reader_of(detail::LaneId lane) const;
  detail::Slots take(Actor actor, detail::LaneReader& reader, detail::LaneId lane,
                     std::size_t most);
  void give(Actor actor, detail::Slots slots, detail::LaneId lane);
  void consume(Actor actor, detail::LaneReader& reader, std::size_t most);

  void expect(bool condition, const char* otherwise);
  void check_order(detail::LaneId lane, detail::Slots taken);
  void check_nothing_is_hidden();

  [[nodiscard]] std::uint64_t hash_slots() const;
  [[nodiscard]] std::uint64_t hash_lane(detail::LaneId lane) const;
  [[nodiscard]] std::uint64_t hash_tickets_drawn() const;

  Scenario scenario_;
  detail::Layout layout_;
  detail::SlotStates states_{layout_};
  detail::Repairs repairs_{layout_, [this](detail::SlotWord fence) { return passed(fence); }};
  std::array<Job, most_slots> jobs_{};
  std::array<std::uint64_t, actors> stamps_{};
  std::array<detail::LaneId, actors> looking_at_{};
  int victims_steps_ = 0;
  bool monitor_runs_ = false;
  const char* violation_ = nullptr;
};

}  // namespace baton::test

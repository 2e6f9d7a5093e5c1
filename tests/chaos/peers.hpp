// The processes of a chaos run. They share a scoreboard, as any of them may be killed.
#pragma once

#include "tests/support/jobs.hpp"

namespace baton::test {

/// What the processes of a run tell each other, in shared memory.
struct Scoreboard {
  std::atomic<std::uint64_t> done;
  std::atomic<std::uint64_t> lost;
  std::atomic<std::uint64_t> wrong;  ///< Bad data, or a second or unexpected outcome.
  std::atomic<int> settled;          ///< Producers that have every outcome, after `finish`.
  std::atomic<bool> finish;
  std::atomic<bool> peers_gone;  ///< Every peer has been killed, after `finish`.
  std::atomic<bool> crash_owner;
};

/// The channel under test, and its scoreboard.
struct Stage {
  std::string name;
  ChannelOptions options;
  Scoreboard& score;

  [[nodiscard]] bool grows() const { return options.slot_bytes == 0; }
};

/// What one peer does.
struct Part {
  Role role;
  std::size_t stage = 0;
  Delivery delivery = Delivery::every;
  std::string group = {};
};

/// Owns the channel until told to crash or finish, and then expects that nothing has leaked.
void own(const Stage& stage, bool produces);
/// Plays its part for one owner after another, until it is killed.
[[noreturn]] void play(const Stage& stage, const Part& part, unsigned seed);

}  // namespace baton::test

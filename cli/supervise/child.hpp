#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/supervise/relay.hpp"

namespace baton::cli {

/// Called with a session's id and a signal, just before the session's processes get that signal.
using BeforeSignal = std::function<void(int, int)>;

/// What a child runs.
struct Program {
  std::string executable;
  std::vector<std::string> arguments;         ///< From argv[0] on.
  std::vector<std::string> environment = {};  ///< NAME=value, added to this process's.
  LineFilter filter = {};  ///< If empty, the child writes to this process's own stdout and stderr.
};

/// This very `baton`, even if its file has since been replaced.
Program baton_program(std::vector<std::string> arguments);

/// A program in a session of its own, so that a signal reaches all that it starts, and a
/// terminal's Ctrl-C reaches only the launcher.
class Child {
 public:
  /// It gets `death_signal`, unless that is 0, when this process dies.
  Child(const Program& program, int death_signal);

  [[nodiscard]] int pid() const { return pid_; }
  void signal(int number) const;
  /// Whether any process of the session is left, unreaped ones included.
  [[nodiscard]] bool session_exists() const;

  /// Gives up the relays of its stdout and stderr, which exist if its program has a filter. They
  /// may outlast the child.
  [[nodiscard]] std::vector<Relay> take_relays() { return std::move(relays_); }

 private:
  int pid_ = 0;
  std::vector<Relay> relays_;
};

/// A small process that outlives the launcher, even if that is killed outright, to end any sessions
/// that it leaves.
class Reaper {
 public:
  /// Both run in that process; `epilogue` last, unless the reaper was dismissed.
  Reaper(const BeforeSignal& before_signal, const std::function<void()>& epilogue);
  Reaper(const Reaper&) = delete;
  Reaper& operator=(const Reaper&) = delete;
  ~Reaper();

  void watch(int session) const { tell(session); }
  void forget(int session) const { tell(-session); }
  void dismiss() const { tell(0); }

 private:
  void tell(int message) const;

  int pid_;
  support::Descriptor pipe_;
};

}  // namespace baton::cli

#pragma once

#include <list>
#include <optional>

#include "shared/os/socket_file.hpp"
#include "shared/peer/attach/handshake.hpp"
#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The owner's end of a channel's socket. It never waits for a caller. Not thread-safe.
class Door {
 public:
  explicit Door(const Seat& owner) : owner_{owner} {}

  /// Does nothing for a channel that has no socket. `group` is a name, a number, or empty.
  void open(const std::string& group);
  void close();
  /// Takes new calls, answers those who have said hello, and hangs up on the rest in time.
  void attend(Instant now);

  struct Watch {
    ExitWatch exit;
    Descriptor driver{};  ///< The driver's device as that process sees it, if it sent one.
  };
  /// Watches a process that asks for a seat. Throws if that cannot be done.
  [[nodiscard]] Watch watch(const ProcessId& process);

 private:
  struct Caller {
    Descriptor line;
    Instant since;
    std::optional<ProcessId> process = {};  ///< Set once it has been welcomed to join.
    Descriptor pidfd{};
    Descriptor driver{};
  };

  /// Returns whether the call goes on.
  bool hear(Caller& caller, Instant now) const;
  bool answer(Caller& caller, const Hello& hello) const;
  /// Empty if the caller may have the channel.
  [[nodiscard]] std::string objection(const Caller& caller, const Hello& hello) const;

  const Seat& owner_;
  std::optional<gid_t> group_;
  std::optional<Listener> listener_;
  std::list<Caller> callers_;  ///< Oldest first.
};

}  // namespace baton::detail

#pragma once

#include <list>
#include <optional>

#include "shared/os/socket_file.hpp"
#include "shared/peer/attach/handshake.hpp"
#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The owner's end of a channel's socket. It never waits for a incoming. Not thread-safe.
class AttachServer {
 public:
  explicit AttachServer(const Peer& owner) : owner_{owner} {}

  /// Does nothing for a channel that has no socket. `group` is a name, a number, or empty.
  void open(const std::string& group);
  void close();
  /// Takes new calls, answers those who have said hello, and hangs up on the rest in time.
  void poll(Instant now);

  struct Watch {
    ExitWatch exit;
    Descriptor driver{};  ///< The driver's device as that process sees it, if it sent one.
  };
  /// Watches a process that asks for a peer. Throws if that cannot be done.
  [[nodiscard]] Watch watch(const ProcessId& process);

 private:
  struct Incoming {
    Descriptor socket;
    Instant since;
    std::optional<ProcessId> process = {};  ///< Set once it has been welcomed to join.
    Descriptor pidfd{};
    Descriptor driver{};
  };

  /// Returns whether the call goes on.
  bool read_from(Incoming& incoming, Instant now) const;
  bool answer(Incoming& incoming, const Hello& hello) const;
  /// Empty if the incoming may have the channel.
  [[nodiscard]] std::string refusal_reason(const Incoming& incoming, const Hello& hello) const;

  const Peer& owner_;
  std::optional<gid_t> group_;
  std::optional<Listener> listener_;
  std::list<Incoming> incoming_;  ///< Oldest first.
};

}  // namespace baton::detail

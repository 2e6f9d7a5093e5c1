#pragma once

#include <list>
#include <optional>

#include "shared/os/message.hpp"
#include "shared/os/socket_file.hpp"
#include "shared/peer/peer.hpp"
#include "shared/protocol/handshake.hpp"

namespace baton::detail {

/// The owner's end of a channel's socket: it gives attaching processes the descriptors of the
/// segment and the pool, and passes chunks between peers. It never blocks. Not thread-safe.
class AttachServer {
 public:
  AttachServer(const Peer& owner, Depot& depot) : owner_{owner}, depot_{depot} {}

  /// Starts listening, if the channel has a socket. `group` is the Unix group that may connect: a
  /// name, a number, or empty for none.
  void open(const std::string& group);
  void close();
  /// Accepts new connections, answers each hello, and closes connections that stay silent too long.
  void poll(Instant now);

  /// What the owner needs to tell that a process has exited and its kernels have stopped.
  struct Watch {
    ExitWatch exit;
    Descriptor driver{};  ///< The driver's device as that process sees it, if it sent one.
  };
  /// Starts watching a process that asks to attach. Throws if that cannot be done.
  [[nodiscard]] Watch watch(const ProcessId& process);

 private:
  /// An accepted connection, and what its process has sent so far.
  struct Incoming {
    Descriptor socket;
    Instant since;
    std::optional<ProcessId> process = {};  ///< Set once its hello has been accepted.
    Descriptor pidfd{};
    Descriptor driver{};
  };

  /// Handles the connection's next message, if any. Returns whether to keep the connection open.
  bool read_from(Incoming& incoming, Instant now) const;
  bool answer(Incoming& incoming, const Hello& hello, std::span<const Descriptor> given) const;
  /// Takes or finds the chunk that the hello names, and returns the descriptor to send back, if
  /// any.
  [[nodiscard]] Descriptor pass_chunk(const Hello& hello, std::span<const Descriptor> given) const;
  void accept_from(const Listener& listener, Instant now);
  /// Tells a caller that this process has no descriptor for it. It would otherwise wait for ever,
  /// as it does for an owner that is stopped.
  void turn_away(const Listener& listener);
  /// Makes the sockets that are needed now, or that have been deleted, as logind's RemoveIPC does.
  void keep_listening(Instant now);
  /// Why the connecting process may not use the channel, or empty if it may.
  [[nodiscard]] std::string refusal_reason(const Incoming& incoming, const Hello& hello) const;

  const Peer& owner_;
  std::optional<gid_t> group_;
  Depot& depot_;
  bool open_ = false;
  std::optional<Listener> listener_;  ///< At the path in the segment.
  /// At the default path, if that is another. It is made only for chunks, or for a lost name.
  std::optional<Listener> default_listener_;
  Descriptor spare_;  ///< Closed for a moment by `turn_away`, to make room for one connection.
  Instant next_check_;
  std::list<Incoming> incoming_;  ///< Oldest first.
};

}  // namespace baton::detail

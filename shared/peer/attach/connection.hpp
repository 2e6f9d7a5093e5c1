// Finds a channel, by its name or through its socket, and gets the descriptors to attach with.
#pragma once

#include <optional>

#include "shared/os/message.hpp"
#include "shared/protocol/handshake.hpp"
#include "shared/protocol/segment.hpp"

namespace baton::detail {

/// The segment and the descriptors that a process needs in order to attach to a channel.
struct Connection {
  std::shared_ptr<Segment> segment;
  /// A description of the segment's file that nobody else has, for the peer's lock. It is opened
  /// before CUDA starts: a dying process releases its descriptors highest first, so this one then
  /// goes after the driver's.
  Descriptor lock{};
  std::vector<Descriptor> pool = {};
  /// Keep it open until attached: the owner drops our pidfd when it closes.
  Descriptor owner_socket{};
  std::string path = {};  ///< The socket through which it came, if any.
};

/// Returns nothing if no owner listens. Throws `timed_out` if the owner does not answer, and the
/// reason if it refuses or its channel is not `name`. An empty `name` accepts any channel.
std::optional<Connection> connect_by_socket(const std::string& socket, std::string_view name,
                                            Purpose purpose);

/// Finds a channel in /dev/shm, to join it; through its socket, if it has one.
std::optional<Connection> connect_by_name(std::string_view name);

/// Maps the segment of a channel of this host, even if its name has been deleted under its owner.
/// With a `socket`, it asks the owner there. Null if there is none.
std::shared_ptr<Segment> find_segment(std::string_view name, const std::string& socket = {});

}  // namespace baton::detail

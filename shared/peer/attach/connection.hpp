#pragma once

#include <optional>

#include "shared/peer/attach/handshake.hpp"
#include "shared/protocol/segment.hpp"

namespace baton::detail {

/// Once a live owner is found, it has at least this long to answer.
inline constexpr Timeout least_answer_time = std::chrono::seconds{2};

/// What a peer needs to take a peer in a channel.
struct Connection {
  std::shared_ptr<Segment> segment;
  /// A description of the segment's file that nobody else has. It is opened before CUDA starts, as
  /// a dying process releases its descriptors highest first.
  Descriptor lock{};
  std::vector<Descriptor> pool = {};
  Descriptor owner_socket{};  ///< The owner keeps the peer's pidfd for as long as this is open.
};

/// Empty if no owner is there. Throws `timed_out` if one is and does not answer, and the reason if
/// it refuses or has another channel than `name`, which may be empty.
std::optional<Connection> connect_by_socket(const std::string& socket, std::string_view name,
                                            Purpose purpose);

/// Finds a channel in /dev/shm, to join it; through its socket, if it has one.
std::optional<Connection> connect_by_name(std::string_view name);

[[nodiscard]] bool is_open(const Segment& segment);

}  // namespace baton::detail

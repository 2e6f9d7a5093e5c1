// The exchange over a channel's socket. Both messages start alike in every version.
#pragma once

#include <span>
#include <vector>

#include "shared/protocol/layout.hpp"

namespace baton::detail {

enum class Purpose : std::uint32_t { look, join };

/// A peer's first message. One that joins sends it again after the reply, now with its pidfd, as
/// its pid may mean nothing to the owner. Sent sooner, pidfds would pile up in a stopped owner's
/// backlog.
struct Hello {
  std::array<char, 8> magic = layout_magic;
  std::uint32_t version = layout_version;
  Purpose purpose = Purpose::look;
  ProcessId process = {};
};

/// The owner's answer. Unless it refuses, it sends along the segment; and to one that joins, a new
/// description of that file to hold its lock, and then the pool's descriptors.
struct HelloReply {
  std::array<char, 8> magic = layout_magic;
  std::array<char, limits::message_bytes> refusal = {};
  Name name = {};
};

/// The room for descriptors in one message.
inline constexpr std::size_t most_descriptors = 16;

/// Sends without blocking, and does nothing if the other end has closed. Throws `misuse` for more
/// than `most_descriptors`.
void send_message(const Descriptor& socket, std::span<const std::byte> message,
                  std::span<const int> descriptors);

struct Received {
  enum class Kind { nothing_yet, hung_up, message } kind;
  std::vector<Descriptor> descriptors = {};
};

/// Receives without blocking. What does not fit `message` is dropped. Throws if this process cannot
/// open the descriptors that came.
Received receive_message(const Descriptor& socket, std::span<std::byte> message);

}  // namespace baton::detail

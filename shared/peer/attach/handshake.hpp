// The exchange over a channel's socket. Both messages start alike in every version.
#pragma once

#include <span>
#include <vector>

#include "shared/protocol/layout.hpp"

namespace baton::detail {

enum class Purpose : std::uint32_t { look, join };

/// From a peer. One that joins says it again once it is reply, with its pidfd, as its pid means
/// nothing to the owner. Sent sooner, those would pile up in a stopped owner's backlog.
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

/// Neither call blocks. Sending on a socket that was hung up does nothing.
void send_message(const Descriptor& socket, std::span<const std::byte> message,
                  std::span<const int> descriptors);

struct Received {
  enum class Kind { nothing_yet, hung_up, message } kind;
  std::vector<Descriptor> descriptors = {};
};

/// What does not fit `message` is dropped. Throws if this process has no room for the descriptors.
Received receive_message(const Descriptor& socket, std::span<std::byte> message);

}  // namespace baton::detail

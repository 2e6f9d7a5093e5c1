// The exchange over a channel's socket. Both messages start alike in every version.
#pragma once

#include "shared/protocol/layout.hpp"

namespace baton::detail {

/// Once a live owner is found, it has at least this long to answer.
inline constexpr Timeout least_answer_time = std::chrono::seconds{2};

enum class Purpose : std::uint32_t {
  look,
  join,
  deposit_chunk,  ///< The hello carries the chunk's descriptor, for the owner to keep.
  fetch_chunk,    ///< The reply carries it.
};

/// A peer's first message. One that joins sends it again after the reply, now with its pidfd, as
/// its pid may mean nothing to the owner. Sent sooner, pidfds would pile up in a stopped owner's
/// backlog.
struct Hello {
  std::array<char, 8> magic = layout_magic;
  std::uint32_t version = layout_version;
  Purpose purpose = Purpose::look;
  ProcessId process = {};
  std::uint64_t created_ns = 0;  ///< With a chunk, tells its channel from a later one of that name.
  std::uint64_t chunk = 0;
  std::uint64_t chunk_word = 0;  ///< As its sender saw it.
};

/// The owner's answer. Unless it refuses, it sends along the segment; and to one that joins, a new
/// description of that file to hold its lock, and then the pool's descriptors.
struct HelloReply {
  std::array<char, 8> magic = layout_magic;
  std::array<char, limits::message_bytes> refusal = {};
  Name name = {};
  ErrorCode refusal_code = ErrorCode::incompatible;
};

}  // namespace baton::detail

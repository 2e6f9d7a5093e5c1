// Messages with descriptors, over a Unix socket that never blocks.
#pragma once

#include <baton/support/descriptor.hpp>
#include <baton/wait.hpp>
#include <span>
#include <vector>

namespace baton::detail {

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

/// The same, but it waits up to `timeout` for a message.
Received await_message(const Descriptor& socket, std::span<std::byte> message, Timeout timeout);

}  // namespace baton::detail

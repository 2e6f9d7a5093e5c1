// What readers and receivers of weights need to subscribe, and to show a buffer in a window.
#pragma once

#include "consumer/receive/receiver.hpp"
#include "shared/backend/window.hpp"

namespace baton::detail {

/// Subscribes to every buffer of the channel, if that comes in time and `require_kind` accepts it.
std::unique_ptr<Receiver> subscribe(std::string_view name, const std::string& socket,
                                    Timeout timeout, void (*require_kind)(const Segment&));

/// The chunk that a buffer has to itself. Throws `incompatible` if it shares one.
Window::Chunk chunk_of(const RawLease& buffer);

/// On this GPU, or with -1 on the host.
std::unique_ptr<Window> open_window(int device, std::size_t bytes);

}  // namespace baton::detail

// Cancels jobs that no reader has begun.
#pragma once

#include <functional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Cancels the queued jobs whose slot `chosen` accepts, and returns their number. Only the monitor
/// may cancel in `every_stage`, where a job rests behind a consumer's fence.
std::size_t cancel_queued(Peer& peer, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage = false);

}  // namespace baton::detail

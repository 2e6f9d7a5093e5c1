#pragma once

#include <functional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The jobs of a stage that can be cancelled, oldest first; in a broadcast, the published ones.
std::vector<SlotStates::Resting> cancellable(const Peer& peer, std::uint8_t stage = 0);

/// Cancels the job unless it has moved on. In a broadcast, each subscription that has not received
/// it drops it.
bool cancel_one(Peer& peer, const SlotStates::Resting& job, Instant now);

/// Cancels the queued jobs whose slot `chosen` accepts, and returns their number. Only the monitor
/// may cancel in `every_stage`, where a job rests behind a consumer's fence.
std::size_t cancel_queued(Peer& peer, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage = false);

}  // namespace baton::detail

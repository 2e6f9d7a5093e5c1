#pragma once

#include <functional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The jobs of a stage that can be cancelled, oldest first; in a broadcast, the published ones.
std::vector<Board::Resting> cancellable(const Seat& seat, std::uint8_t stage = 0);

/// Cancels the job unless it has moved on. In a broadcast, each subscription that has not received
/// it drops it.
bool cancel_one(Seat& seat, const Board::Resting& job, Instant now);

/// Cancels the queued jobs whose slot `chosen` accepts, and returns their number. Only the warden
/// may cancel in `every_stage`, where a job rests behind a consumer's fence.
std::size_t cancel_queued(Seat& seat, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage = false);

}  // namespace baton::detail

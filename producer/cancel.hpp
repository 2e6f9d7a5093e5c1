#pragma once

#include <functional>

#include "shared/seat.hpp"

namespace baton::detail {

/// Cancels, oldest first, up to `most` of the queued jobs whose slot `chosen` accepts, and returns
/// their number. In a broadcast, a job is dropped by each subscription that has not received it.
/// Only the warden may cancel in `every_stage`, where a job rests behind a consumer's fence.
std::size_t cancel_queued(Seat& seat, const std::function<bool(std::uint32_t)>& chosen,
                          std::size_t most = limits::slots, bool every_stage = false);

}  // namespace baton::detail

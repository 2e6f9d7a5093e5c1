#pragma once

#include <optional>

#include "shared/seat.hpp"

namespace baton::detail {

/// Queues held slots in every subscription, and then lets them rest as published.
void publish(const Layout& layout, Slots slots, SlotWord fence);

/// Takes a buffer out of a subscription's queue and counts it as missed, unless it was received.
/// With `cancel` the job then ends as cancelled.
bool drop_delivery(Seat& seat, std::size_t subscription, const Board::Resting& queued, Instant now,
                   bool cancel);

/// The newest published buffer whose fence has passed, with its sequence as its ticket.
std::optional<Board::Resting> newest_published(Seat& seat,
                                               std::span<const Board::Resting> published);

/// Frees the published slots that every subscription has finished with or skipped, but for a
/// retained one. Returns whether another only waits for a fence. It keeps no state, so any number
/// of producers may do it at once, or die doing it.
bool reclaim_published(Seat& seat, Instant now);

}  // namespace baton::detail

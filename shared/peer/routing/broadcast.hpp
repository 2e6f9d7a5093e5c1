// Routing for a broadcast, and the operations on its buffers that the owner and producers share.
#pragma once

#include <optional>

#include "shared/peer/routing/routing.hpp"
#include "shared/protocol/segment.hpp"

namespace baton::detail {

/// The routing in which every subscription reads every buffer.
std::unique_ptr<Routing> make_broadcast(Peer& peer);

/// Throws `invalid_argument` unless the channel is one that `weights_channel` describes.
void require_weights(const Segment& segment);

/// Takes a buffer out of a subscription's queue and counts it as missed, unless it was received.
/// With `cancel` the job then ends as cancelled.
bool drop_delivery(Peer& peer, std::size_t subscription, const SlotStates::Resting& queued,
                   Instant now, bool cancel);

/// The newest published buffer whose fence has passed, with its sequence as its ticket.
std::optional<SlotStates::Resting> newest_published(Peer& peer,
                                                    std::span<const SlotStates::Resting> published);

/// Whether a published slot holds no broadcast buffer. Such a slot was kept, or held by a dead
/// producer, and rests as published only until its readers are done.
inline bool was_never_sent(const Layout& layout, std::uint32_t slot) {
  return layout.marks[slot].outcome.load() == Outcome::failed;
}

}  // namespace baton::detail

#pragma once

#include <deque>
#include <optional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Frees the published slots that every subscription has finished with or skipped, except the
/// retained one. It has no state of its own in the segment, so any number of producers may run one
/// at once, or die while they do. Not thread-safe.
class Reclaimer {
 public:
  explicit Reclaimer(Peer& peer) : peer_{peer}, layout_{peer.layout()} {}

  /// Returns whether it is worth calling again soon, as when a slot only waits for a fence.
  bool reclaim(Instant now);

 private:
  void free(std::span<const SlotStates::Resting> unused, Instant now);

  Peer& peer_;
  const Layout& layout_;
  std::deque<SlotStates::Resting> published_;  ///< As last seen, oldest first.
  std::uint64_t keep_from_ = UINT64_MAX;       ///< Buffers from this sequence on are not freed.
  std::vector<FenceMemo> memos_;  ///< For the publishers, and then for each subscription.
  PassBudget budget_;
};

}  // namespace baton::detail

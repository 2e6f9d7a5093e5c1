#pragma once

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The monitor's part in the memory that slots take in the segment's file. It brings more slots
/// into use as a backlog grows, and gives their pages back when it has gone. Not thread-safe.
class SlotSupply {
 public:
  explicit SlotSupply(Peer& owner) : owner_{owner}, layout_{owner.layout()} {}

  /// Call once in each of the monitor's rounds.
  void poll(Instant now);
  /// Gives back the pages of the free slots of a pool on the host, once the channel has closed.
  /// An idle peer has the segment's file open, and would keep them allocated.
  void give_back_pool(Instant now);

 private:
  void add_slots(Instant now);
  /// Takes some of the last slots out of use. It stops at the first that is not free.
  void remove_slots(Instant now);
  /// Takes a slot out of the free lane as `held`, if nobody can still be using it.
  bool seize_if_free(std::uint32_t slot, SlotWord held, FenceMemo& memo);
  /// A word of the owner's with a new stamp, and no fence to wait for.
  SlotWord new_word(SlotState state, Instant now);

  Peer& owner_;
  const Layout& layout_;
  std::size_t busiest_ = 0;        ///< The most slots that were seen in use in this period.
  std::size_t enough_ = SIZE_MAX;  ///< While it is below the slots in use, some are removed.
  Ticker period_{std::chrono::seconds{2}};
  Ticker refusal_check_{std::chrono::seconds{1}};
};

}  // namespace baton::detail

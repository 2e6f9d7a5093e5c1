// Keeps: slots that a peer still reads after it has handed them on, and that must not be acquired
// again until it has finished.
//
// Each peer has one mark for each slot: a bit that says "kept", and a bit for each of its events
// that a finished keep still waits for. Only the slot's holder begins a keep. So whoever frees a
// slot sees all of its keeps, and any number of peers can keep the same one.
#pragma once

#include <vector>

#include "shared/protocol/slot_states.hpp"
#include "shared/util/zeroed_array.hpp"

namespace baton::detail {

/// Whether any peer has a mark on the slot.
bool has_keeps(const Layout& layout, std::uint32_t slot);
/// Whether all keeps of the slot have finished, and their fences have passed.
bool keeps_have_ended(const Layout& layout, std::uint32_t slot, const FencePassed& passed);
/// Clears the slot's marks. Only its holder may call this, once `keeps_have_ended`.
void clear_keeps(const Layout& layout, std::uint32_t slot);
/// For the owner: clears all marks of a peer index, once its process's kernels cannot run.
void clear_keeps_of_peer(const Layout& layout, PeerIndex peer);
/// The slots that some peer keeps now.
std::size_t count_kept(const Layout& layout);
/// Whether this peer has a keep of the slot that it has not finished.
bool is_kept_by(const Layout& layout, std::uint32_t slot, PeerIndex peer);

/// One peer's own keeps. Not thread-safe.
class Keeper {
 public:
  Keeper(const Layout& layout, PeerIndex peer);

  void keep(Slots slots);
  /// Finishes one keep of each slot, behind a fence of this peer.
  void release(Slots slots, SlotWord fence);
  /// Clears the marks whose fence has passed, before their event is recorded for other work.
  void settle(const FencePassed& passed);

 private:
  /// The finished keeps that wait for one event.
  struct Released {
    SlotWord fence;  ///< The newest on its event.
    std::vector<std::uint32_t> slots;
  };

  const Layout& layout_;
  std::span<std::atomic<std::uint16_t>> marks_;
  ZeroedArray<std::uint32_t>
      counts_;  ///< By slot: a job that is submitted again can be kept again.
  std::array<Released, events_per_peer> released_;
};

}  // namespace baton::detail

#pragma once

#include <map>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The monitor's part in growing memory. It retires chunks that are idle or in the way, and says
/// whose turn it is while memory is short. Not thread-safe.
class ChunkKeeper {
 public:
  ChunkKeeper(Peer& owner, std::shared_ptr<OwnDepot> depot)
      : owner_{owner}, layout_{owner.layout()}, depot_{std::move(depot)} {}
  ChunkKeeper(const ChunkKeeper&) = delete;
  ChunkKeeper& operator=(const ChunkKeeper&) = delete;
  /// Closes all descriptors. Memory then lasts only for the leases that still use it.
  ~ChunkKeeper();

  /// Call once in each of the monitor's rounds.
  void poll(Instant now);
  /// Call when a peer has ended, and so will carve no more.
  void seal_chunks_of(PeerIndex peer) const;
  /// Whether each client has mapped the chunks of its results.
  [[nodiscard]] bool results_are_mapped() const;

 private:
  /// Seals and retires what it can, and returns whether some chunk may yet make room.
  bool retire_chunks(Side side, const MemorySurvey& survey, const MemoryWaiter* first, Instant now);
  void serve(Side side, Instant now);
  /// Frees the entries of the chunks that every peer has unmapped.
  void finish_retiring(Instant now);
  [[nodiscard]] bool is_wanted(Side side, Instant now) const;
  void wake_waiters() const { owner_.states().lane({SlotState::free}).wakeup.notify(); }

  Peer& owner_;
  const Layout& layout_;
  Chunks chunks_{layout_};
  std::shared_ptr<OwnDepot> depot_;
  std::map<std::size_t, Instant> last_used_;  ///< Of the open chunks.
  std::map<std::size_t, Instant> releasing_since_;
  /// By side, since when the first waiter has had nothing to wait for.
  std::array<std::optional<Instant>, sides> stuck_since_;
  Ticker idle_check_{std::chrono::milliseconds{250}};
  PassBudget budget_;
};

}  // namespace baton::detail

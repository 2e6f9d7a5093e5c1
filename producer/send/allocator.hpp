#pragma once

#include <mutex>

#include "producer/jobs/reclaimer.hpp"
#include "producer/jobs/result_queue.hpp"
#include "producer/send/quota.hpp"

namespace baton::detail {

/// Finds free slots for one producer, within its share of the pool. Thread-safe.
class Allocator {
 public:
  /// Why an attempt got no slot.
  enum class Obstacle {
    none,
    freeing,  ///< A free slot only waits for its fence.
    outrun,   ///< Another producer took the room in the queue: try again at once.
    share,
    full,
  };

  /// The result of one try to take slots.
  struct Attempt {
    RawLease lease;
    Obstacle obstacle = Obstacle::none;
    bool fence_pending = false;  ///< A fence is pending that may free a slot.
  };

  explicit Allocator(Peer& peer);

  /// Takes up to `most` slots. The first few may still have pieces of `bytes` for their data, and
  /// the others have none.
  Attempt take(std::size_t most, std::size_t bytes, Stream stream, Instant now);
  /// Says what stands in the way of taking a slot, and takes none.
  Attempt look(Instant now);
  /// Frees the slots of jobs that have ended and have nobody to collect them.
  void sweep(Instant now);
  /// Takes room in the queue for the first of these results, and returns how many it has room for.
  std::size_t admit_again(Slots results, Instant now);
  [[nodiscard]] EventCount& wakeup() const { return peer_.states().lane({SlotState::free}).wakeup; }

 private:
  /// As `look`, under the lock. It lowers `most` to what this producer may take.
  Attempt look_for(std::size_t& most, Instant now);
  [[nodiscard]] Attempt no_free_slot(bool some_are_ending) const;
  /// As `sweep`, under the lock. Returns whether more of them wait for a fence.
  bool free_ended(Instant now);
  /// Makes claimed slots ready for their producer, or frees them if the queue has no room.
  Attempt admit(RawLease lease, std::size_t bytes, Instant now);

  Peer& peer_;
  const Layout& layout_;
  std::mutex mutex_;
  LaneReader free_;
  ResultQueue unwanted_;
  Reclaimer reclaimer_;
  Quota quota_;
};

}  // namespace baton::detail

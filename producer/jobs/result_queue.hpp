#pragma once

#include <deque>
#include <mutex>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Takes ended jobs out of one producer's `done` and `lost` lanes. Thread-safe.
class ResultQueue {
 public:
  /// Reads the lanes of the peer index `collector`, and claims their slots as `peer`.
  ResultQueue(Peer& peer, PeerIndex collector, bool ordered);

  /// Notes that results will come for these jobs. Call it before they are handed over.
  void expect(Slots slots);
  /// Claims up to `most` jobs that have ended, and counts them. The lease may be empty.
  RawLease take(std::size_t most, Stream stream, Instant now);
  /// Whether `take` would find a job that has ended.
  bool has_result();
  /// Frees the slots of all ended jobs, for when nobody wants their results.
  void discard(Instant now);

  /// Whether the last look saw a job that only waits for a fence.
  [[nodiscard]] bool fence_pending() const { return fence_pending_.load(); }
  /// How many results are expected and have not been taken yet.
  [[nodiscard]] std::size_t outstanding() const { return outstanding_.load(); }
  [[nodiscard]] EventCount& wakeup() const {
    return peer_.states().lane({SlotState::done, collector_}).wakeup;
  }

 private:
  /// The lane that has a job to take, or null.
  LaneReader* ready_lane(std::size_t most);
  /// The words of the next jobs in order, as far as they have ended alike.
  std::vector<SlotWord> ready_in_order(std::size_t most);
  RawLease take_any(std::size_t most, Stream stream, Instant now);
  RawLease take_in_order(std::size_t most, Stream stream, Instant now);

  Peer& peer_;
  PeerIndex collector_;
  bool ordered_;
  std::mutex mutex_;
  LaneReader done_;
  LaneReader lost_;
  std::deque<std::uint32_t> order_;
  std::atomic<bool> fence_pending_{false};
  std::atomic<std::size_t> outstanding_{0};
};

}  // namespace baton::detail

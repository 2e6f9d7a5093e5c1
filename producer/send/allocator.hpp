#pragma once

#include <mutex>
#include <optional>

#include "producer/jobs/reclaimer.hpp"
#include "producer/jobs/result_queue.hpp"
#include "producer/send/quota.hpp"

namespace baton::detail {

/// Finds free slots for one producer, within its share of the pool. Thread-safe.
///
/// A large item needs adjacent slots, which small items would never leave it. So the producer that
/// has waited longest publishes a window of slots, and all others keep off it. The window lapses
/// unless it is renewed, so a producer that stops or dies holds up nobody for long.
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

  /// Up to `most` single slots.
  Attempt take_singles(std::size_t most, Stream stream, Instant now);
  /// One item of `span` slots. With `insist`, it claims the window if there is no room.
  Attempt take_span(std::uint32_t span, bool insist, Stream stream, Instant now);
  /// Takes room in the queue for the first of these results, and returns how many it has room for.
  std::size_t admit_again(Slots results, Instant now);
  [[nodiscard]] EventCount& wakeup() const { return peer_.states().lane({SlotState::free}).wakeup; }

 private:
  struct Window;

  /// Frees what has ended and has nobody to collect it. Returns whether more waits for a fence.
  bool sweep(Instant now);
  [[nodiscard]] Window live_window(Instant now) const;
  [[nodiscard]] std::optional<std::uint32_t> find_run(std::uint32_t span, const Window& avoid,
                                                      bool& fence_pending);
  RawLease claim_run(std::uint32_t head, std::uint32_t span, Stream stream, Instant now);
  void claim_window(std::uint32_t span, Window current, Instant now);
  /// Empty if every window has a slot that may not come back.
  [[nodiscard]] std::optional<std::uint32_t> best_window(std::uint32_t span, Instant now) const;
  /// Makes claimed slots ready for their producer, or frees them if the queue has no room.
  Attempt admit(RawLease lease);

  Peer& peer_;
  const Layout& layout_;
  std::mutex mutex_;
  LaneReader free_;
  ResultQueue unwanted_;
  Reclaimer reclaimer_;
  Quota quota_;
  std::uint32_t next_run_ = 0;
  Instant insisted_at_;
  Instant review_at_;
};

}  // namespace baton::detail

// What the slots say about one side's memory: which chunks are in use, who waits, and whether
// waiting can help. A waiter and the monitor draw their conclusions from the same survey.
#pragma once

#include <baton/slot_view.hpp>

#include "shared/memory/imports.hpp"
#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// How long a waiter's word holds. It sleeps for at most 25 ms, and so renews that in good time.
inline constexpr Timeout request_life = std::chrono::milliseconds{100};

/// The holder of a slot that waits for memory.
struct MemoryWaiter {
  std::uint32_t slot;
  SlotWord word;
  std::size_t bytes;
  std::uint64_t since_ns;

  /// 0 for a producer, and one more than its stage for a consumer. Memory comes back only as jobs
  /// move on, so a waiter with a higher rank is served first.
  [[nodiscard]] std::size_t rank() const {
    return word.state == SlotState::working ? word.address + 1U : 0;
  }
};

/// The holder of this slot, if it is waiting for memory on this side now.
std::optional<MemoryWaiter> waiter_at(const Layout& layout, std::uint32_t slot, Side side,
                                      Instant now);
/// All who are waiting, the one to be served next first.
std::vector<MemoryWaiter> find_waiters(const Layout& layout, Side side, Instant now);

struct MemorySurvey {
  /// `waiters` may be empty. The flags are as the first of them sees things.
  MemorySurvey(Peer& peer, Side side, std::span<const MemoryWaiter> waiters, Instant now);

  ChunkSet named;  ///< The chunks, of either side, that a slot in use names.
  /// Some memory only waits for a fence before it is free.
  bool fence_pending = false;
  /// Some memory can come back while the waiter waits. If none can, it would wait for ever: the
  /// rest is kept for views or late readers, or is stuck behind the waiters themselves.
  bool moving = false;
  /// And some of that is not merely in a lease that has long been held, perhaps by someone who
  /// needs another item first.
  bool flowing = false;
};

}  // namespace baton::detail

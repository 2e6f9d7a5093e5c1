#pragma once

#include <deque>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Enforces one producer's share of the pool, and the channel's `max_queued`. Not thread-safe.
class Quota {
 public:
  explicit Quota(Peer& peer)
      : peer_{peer},
        layout_{peer.layout()},
        counted_{layout_.most_slots()},
        turns_{layout_.most_slots()} {}

  /// The producer's share, in slots.
  [[nodiscard]] std::size_t size() const;
  /// How many slots of the share are left. If that is fewer than `wanted`, it first looks for slots
  /// that have come back.
  std::size_t allowance(std::size_t wanted, Instant now);
  [[nodiscard]] bool covers(std::size_t wanted) const { return used_ + wanted <= size(); }
  /// How many of `wanted` jobs `max_queued` leaves room for.
  std::size_t room_in_queue(std::size_t wanted);
  /// Takes that room for slots that are now held as `writing`. False if others took it first.
  bool admit(std::size_t count);
  /// Whether nothing is queued, and this producer is writing slots that take up room. A result that
  /// waited for that room could then wait for ever.
  [[nodiscard]] bool is_blocked_by_own_slots() const;
  void note_acquired(Slots slots);

 private:
  /// One acquisition of a slot. It is stale once the slot's entry in `turns_` has moved on.
  struct Use {
    std::uint32_t slot;
    std::uint32_t turn;
  };

  /// Stops counting a use that has ended. Returns whether it has.
  bool retire(const Use& use);
  [[nodiscard]] bool is_in_use(std::uint32_t slot) const;

  Peer& peer_;
  const Layout& layout_;
  std::deque<Use> uses_;       ///< Oldest first, which is mostly how they end.
  ZeroedArray<bool> counted_;  ///< By slot, whether it is part of `used_`.
  ZeroedArray<std::uint32_t> turns_;
  std::size_t used_ = 0;
  std::uint64_t admit_up_to_ = 0;  ///< The value of Header::admitted that fills the queue.
  PassBudget budget_;
};

}  // namespace baton::detail

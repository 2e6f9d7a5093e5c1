// The states of a slot, the moves between them, and the atomic word that records them.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>

namespace baton::detail {

/// A slot either rests in a lane, where anyone entitled may claim it, or is held by one peer.
/// A claim is one compare-and-swap; only the holder moves the slot on, or the monitor if it died.
///
///   from           held as     to                             by         if that process dies
///   free           writing     queued, published, free        producer   quarantined
///   queued         working     queued (next stage), done      consumer   lost or retrying
///   queued         reading     done (cancelled)               producer   quarantined
///   done           reading     queued, free                   producer   quarantined
///   lost           reading     quarantined                    producer   quarantined
///   published      reading     free                           producer   quarantined
///   any            repairing   any                            monitor    the channel ends
///
/// A slot that rests behind a dead process's fence counts as held by it, unless the fence passed.
///
/// Each subscription of a broadcast has a second word for every slot, with the same moves: queued
/// by the publisher, working in a subscriber, then done, or free if it was dropped. A published
/// slot is freed when all of these have ended. Any slot that a peer keeps (see keeps.hpp) also
/// rests as published where it would have been freed.
enum class SlotState : std::uint8_t {
  free,
  quarantined,  ///< A dead process's kernel may still write to it; freed when it cannot.
  retrying,     ///< The same, but queued again then.
  published,
  queued,
  done,
  lost,  ///< Quarantined, and not yet reported.
  writing,
  working,
  reading,
  repairing,
};

constexpr bool is_resting(SlotState state) { return state < SlotState::writing; }

/// A place in the table of peers.
using PeerIndex = std::uint16_t;

inline constexpr PeerIndex owner_index = 0;
inline constexpr PeerIndex monitor_index = 2047;  ///< The highest that a word has room for.
inline constexpr std::uint8_t events_per_peer = 8;
inline constexpr std::uint8_t no_event = 15;

/// Names a lane: a resting state, and which of that state's lanes.
struct LaneId {
  SlotState state = SlotState::free;
  /// For queued, the stage; for done and lost, the peer that collects. A working slot keeps it.
  PeerIndex address = 0;

  auto operator<=>(const LaneId&) const = default;
};

/// The whole truth about a slot, in one atomic word.
///
///   63    60 59     49 48    38 37    34 33                0
///   | state | address |  peer  | event  |      stamp       |
///
/// In a resting slot (peer, event, stamp) is the fence that the slot waits for. A peer never
/// repeats a stamp, not even after a change of process, so a stale claim always fails.
/// In a held slot `peer` is the holder, and `stamp` the millisecond of its claim.
struct SlotWord {
  static constexpr std::uint64_t stamp_mask = (std::uint64_t{1} << 34) - 1;

  SlotState state = SlotState::free;
  PeerIndex address = 0;
  PeerIndex peer = owner_index;
  std::uint8_t event = no_event;
  std::uint64_t stamp = 0;

  [[nodiscard]] constexpr std::uint64_t pack() const {
    return std::uint64_t{static_cast<std::uint8_t>(state)} << 60 | std::uint64_t{address} << 49 |
           std::uint64_t{peer} << 38 | std::uint64_t{event} << 34 | (stamp & stamp_mask);
  }

  static constexpr SlotWord unpack(std::uint64_t word) {
    return {static_cast<SlotState>(word >> 60), static_cast<PeerIndex>(word >> 49 & monitor_index),
            static_cast<PeerIndex>(word >> 38 & monitor_index),
            static_cast<std::uint8_t>(word >> 34 & 15), word & stamp_mask};
  }

  [[nodiscard]] constexpr LaneId lane() const { return {state, address}; }
  /// The same fence, in another lane.
  [[nodiscard]] constexpr SlotWord in(LaneId other) const {
    return {other.state, other.address, peer, event, stamp};
  }

  bool operator==(const SlotWord&) const = default;
};

/// Whether `stamp` is `target` or later, across wrap-around.
constexpr bool reached(std::uint64_t stamp, std::uint64_t target) {
  return ((stamp - target) & SlotWord::stamp_mask) <= SlotWord::stamp_mask / 2;
}

}  // namespace baton::detail

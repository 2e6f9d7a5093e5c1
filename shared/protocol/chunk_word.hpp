// The states of a chunk, the moves between them, and the atomic word that records them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "shared/protocol/slot_word.hpp"

namespace baton::detail {

/// Which of a channel's two kinds of memory, each of which has a budget of its own. `main` is the
/// back end's. A GPU channel also has `host` memory, for CPU arrays and long notes.
enum class Side : std::uint8_t { main, host };

inline constexpr std::size_t sides = 2;

/// A chunk is one allocation of growing memory. The peer that creates it alone carves pieces out of
/// it, and slots name those pieces. Only the monitor ever frees a chunk, once no slot names it.
///
///   from           to          by        when
///   unused         creating    any peer  it needs memory, and the budget has room
///   creating       open        that peer the owner has the descriptor
///   creating       releasing   that peer creating failed
///   creating       sealed      monitor   the peer died
///   open           sealed      monitor   it is idle, someone waits for the room, or its peer ended
///   open, sealed   tainted     any peer  a dead peer's kernels or a forked child may still use it
///   sealed         releasing   monitor   no slot names it
///   tainted        abandoned   monitor   the same
///   releasing      abandoned   monitor   a peer that has it mapped is dead or stopped
///   those two      unused      monitor   no peer has it mapped
///
/// A carver names a piece in its slot and then checks that the chunk is open. The monitor seals a
/// chunk and then checks that no slot names it. So at least one of the two sees the other.
enum class ChunkState : std::uint8_t {
  unused,
  creating,
  open,
  sealed,
  releasing,
  tainted,
  abandoned
};

/// The whole truth about a chunk, in one atomic word.
struct ChunkWord {
  /// Sizes are multiples of this, the largest page of the hosts that Baton runs on.
  static constexpr std::size_t unit = 65'536;

  ChunkState state = ChunkState::unused;
  Side side = Side::main;
  bool for_results = false;  ///< Whether a consumer created it.
  PeerIndex creator = 0;
  std::size_t bytes = 0;

  [[nodiscard]] constexpr std::uint64_t pack() const {
    return bytes / unit << 16 | std::uint64_t{creator} << 5 | std::uint64_t{for_results} << 4 |
           std::uint64_t{static_cast<std::uint8_t>(side)} << 3 | static_cast<std::uint8_t>(state);
  }

  static constexpr ChunkWord unpack(std::uint64_t word) {
    return {static_cast<ChunkState>(word & 7), static_cast<Side>(word >> 3 & 1),
            (word >> 4 & 1) != 0, static_cast<PeerIndex>(word >> 5 & monitor_index),
            (word >> 16 & UINT32_MAX) * unit};
  }

  [[nodiscard]] constexpr ChunkWord in(ChunkState other) const {
    return {other, side, for_results, creator, bytes};
  }
  /// Whether it counts against the budget. Tainted and abandoned chunks do not.
  [[nodiscard]] constexpr bool is_charged() const {
    return state != ChunkState::unused && state < ChunkState::tainted;
  }
  /// Whether every peer must unmap it.
  [[nodiscard]] constexpr bool is_going() const {
    return state == ChunkState::releasing || state == ChunkState::abandoned;
  }

  bool operator==(const ChunkWord&) const = default;
};

inline constexpr std::size_t most_chunks = 4096;

/// Where a piece of a chunk starts. Packed, it is never zero.
struct Place {
  std::size_t chunk = 0;
  std::size_t offset = 0;

  [[nodiscard]] constexpr std::uint64_t pack() const {
    return std::uint64_t{offset} << 16 | chunk << 1 | 1;
  }
  static constexpr Place unpack(std::uint64_t word) {
    return {(word >> 1) % most_chunks, word >> 16};
  }
};

}  // namespace baton::detail

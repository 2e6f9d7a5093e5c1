#pragma once

#include <deque>
#include <mutex>

#include "shared/memory/free_ranges.hpp"
#include "shared/memory/imports.hpp"
#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// The chunks that one peer has created on one side, and the pieces that it has carved out of them.
/// Nobody gives a piece back: the heap sees in the segment that no slot uses it any more. So it has
/// no shared state to repair, and its chunks are simply retired when its peer is gone. Thread-safe.
class Heap {
 public:
  /// `kind` gives the side, the creator and the purpose of its chunks.
  Heap(const Layout& layout, Imports& imports, FencePassed fence_passed, ChunkWord kind)
      : layout_{layout}, imports_{imports}, fence_passed_{std::move(fence_passed)}, kind_{kind} {}

  /// Gives every piece a chunk to itself, so that it can be mapped and freed alone. Call it before
  /// the first piece is carved.
  void carve_whole_chunks() { whole_chunks_ = true; }

  // Each of these two stages pieces in slots that the caller holds.

  /// The quick way: it looks only at the oldest pieces, and makes no system call. Returns how many
  /// of the first slots it has served.
  std::size_t carve(Slots slots, std::size_t bytes);
  /// It looks at all pieces, and creates a chunk if the budget has room or `may_overdraw` is set.
  /// It serves only the first slot, but sizes that chunk for all, so that they lie in one run.
  /// Throws `out_of_memory`, or as a Depot does.
  bool carve_or_grow(Slots slots, std::size_t bytes, bool may_overdraw);

  /// Lets the first of these slots, which have just been claimed as free, go on with the data
  /// pieces of their last jobs, and returns how many do. Nothing is written to them, so their names
  /// stay in every peer's cache. It succeeds where slots come round in order, at one size.
  std::size_t renew(Slots slots, std::size_t bytes, Instant now);

  /// Whether one of its chunks would fit this much if it were empty.
  [[nodiscard]] bool has_chunk_for(std::size_t bytes);

 private:
  struct Chunk {
    std::size_t index;
    ChunkWord word;
    FreeRanges free;
  };

  struct Piece {
    Chunk* chunk;
    std::size_t offset;
    std::size_t bytes;
    std::uint32_t slot;
    std::uint32_t period;  ///< The one in which it was carved.

    [[nodiscard]] Place place() const { return {chunk->index, offset}; }
  };

  /// What a piece of this size takes of its chunk.
  [[nodiscard]] std::size_t padded(std::size_t bytes) const;
  /// Frees the piece if no slot uses it any more, and says whether it did.
  bool reap(const Piece& piece);
  std::size_t carve_from_chunks(Slots slots, std::size_t bytes, std::size_t largest_chunk);
  std::size_t carve_from(Chunk& chunk, Slots slots, std::size_t bytes);
  /// The largest chunk to carve from by choice. Larger ones then fall idle and are retired.
  [[nodiscard]] std::size_t snug_limit(std::size_t bytes) const;
  [[nodiscard]] std::size_t usual_chunk_size(std::size_t bytes, std::size_t count) const;
  bool grow(Slots slots, std::size_t bytes, bool may_overdraw);
  bool add_chunk(std::uint32_t slot, std::size_t bytes, std::size_t chunk_bytes, bool may_overdraw);
  /// Forgets the chunks that the monitor has sealed.
  void drop_closed_chunks();

  const Layout& layout_;
  Chunks table_{layout_};
  SlotStates states_{layout_};
  Imports& imports_;
  FencePassed fence_passed_;
  ChunkWord kind_;
  bool whole_chunks_ = false;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Chunk>> chunks_;  ///< Smallest first.
  std::deque<Piece> pieces_;  ///< By their jobs' age, which is mostly how they end.
  std::size_t carved_bytes_ = 0;
  /// A piece is renewed only in the period in which it was carved. A trickle of jobs would
  /// otherwise keep the pieces of all slots, and with them all the chunks of an earlier burst.
  std::uint32_t period_ = 0;
  Ticker period_end_{std::chrono::milliseconds{250}};
  SlotWord last_passed_;  ///< The slots of a batch share their fence, which is asked about once.
};

}  // namespace baton::detail

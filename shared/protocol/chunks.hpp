#pragma once

#include <optional>

#include "shared/protocol/extents.hpp"

namespace baton::detail {

/// Every move of a chunk between the states of chunk_word.hpp, and the budget. The budget has no
/// counter: what is charged is the sum over the table, so a peer that dies leaves nothing to mend.
class Chunks {
 public:
  /// The bytes of one side's chunks.
  struct Totals {
    std::size_t charged = 0;
    std::size_t for_jobs = 0;  ///< Those of the charged ones that producers created.
    std::size_t retired = 0;   ///< Outside the budget.

    bool operator==(const Totals&) const = default;
  };

  explicit Chunks(const Layout& layout) : layout_{layout}, table_{layout.chunk_table.front()} {}

  [[nodiscard]] ChunkWord word(std::size_t chunk) const {
    return ChunkWord::unpack(table_.words[chunk].load());
  }
  /// Moves the chunk to `state` if it is still as `seen`, and says whether it was.
  bool move(std::size_t chunk, ChunkWord seen, ChunkState state) const;  // NOLINT(*-nodiscard)
  /// Takes an unused entry as `creating`, which charges it. Empty if the table is full.
  [[nodiscard]] std::optional<std::size_t> claim(ChunkWord creating) const;
  /// Keeps all pieces of the chunk from being carved again, and stops charging it.
  void taint(std::size_t chunk) const;

  /// Whether the chunk's word is still `seen`. All of the caller's earlier writes come first, as it
  /// asks by writing: ThreadSanitizer cannot follow a bare fence.
  [[nodiscard]] bool is_still(std::size_t chunk, ChunkWord seen) const {
    return table_.words[chunk].fetch_add(0) == seen.pack();
  }
  void note_carved(std::size_t chunk) const {
    if (table_.carved[chunk].load(std::memory_order_relaxed) == 0) {
      table_.carved[chunk].store(1, std::memory_order_relaxed);
    }
  }
  /// Whether a piece was carved since the last call.
  [[nodiscard]] bool was_carved(std::size_t chunk) const {
    return table_.carved[chunk].exchange(0) != 0;
  }

  /// Leaves out the chunks for which `skip(chunk)` is true.
  template <class Skip>
  [[nodiscard]] Totals totals(Side side, Skip skip) const {
    Totals sum;
    for (std::size_t chunk = 0; chunk < layout_.chunks_used(); ++chunk) {
      if (const ChunkWord seen = word(chunk);
          seen.side == side && seen.state != ChunkState::unused && !skip(chunk)) {
        (seen.is_charged() ? sum.charged : sum.retired) += seen.bytes;
        sum.for_jobs += seen.is_charged() && !seen.for_results ? seen.bytes : 0;
      }
    }
    return sum;
  }
  [[nodiscard]] Totals totals(Side side) const {
    return totals(side, [](std::size_t) { return false; });
  }
  /// The side's budget, in whole chunks.
  [[nodiscard]] std::size_t budget(Side side) const;
  /// The largest chunk that the budget has room for beside `others`. Where results need room, jobs
  /// get half of it, or a single chunk of any size.
  [[nodiscard]] std::size_t room(Side side, const Totals& others, bool for_results,
                                 std::size_t needed) const;

 private:
  const Layout& layout_;
  ChunkTable& table_;
};

}  // namespace baton::detail

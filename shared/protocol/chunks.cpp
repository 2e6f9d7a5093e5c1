#include "shared/protocol/chunks.hpp"

#include "shared/util/step.hpp"

namespace baton::detail {

bool Chunks::move(std::size_t chunk, ChunkWord seen, ChunkState state) const {
  std::uint64_t expected = seen.pack();
  step("chunk.move");
  return table_.words[chunk].compare_exchange_strong(
      expected, state == ChunkState::unused ? 0 : seen.in(state).pack());
}

std::optional<std::size_t> Chunks::claim(ChunkWord creating) const {
  for (std::size_t chunk = 0; chunk < most_chunks; ++chunk) {
    if (std::uint64_t unused = 0; table_.words[chunk].load() == unused) {
      raise_to(layout_.header.chunks_used, static_cast<std::uint32_t>(chunk + 1));
      step("chunk.claim");
      if (table_.words[chunk].compare_exchange_strong(unused, creating.pack())) {
        return chunk;
      }
    }
  }
  return std::nullopt;
}

void Chunks::taint(std::size_t chunk) const {
  for (ChunkWord seen = word(chunk);
       (seen.state == ChunkState::open || seen.state == ChunkState::sealed) &&
       !move(chunk, seen, ChunkState::tainted);) {
    seen = word(chunk);
  }
}

std::size_t Chunks::budget(Side side) const {
  return round_up(layout_.geometry.max_bytes(side), layout_.geometry.chunk_unit(side));
}

std::size_t Chunks::room(Side side, const Totals& others, bool for_results,
                         std::size_t needed) const {
  const auto left_of = [](std::size_t whole, std::size_t used) {
    return whole - std::min(whole, used);
  };
  std::size_t bytes = left_of(budget(side), others.charged);
  if (!for_results && layout_.header.results_need_room.load() != 0) {
    const std::size_t share = left_of(budget(side) / 2, others.for_jobs);
    bytes = std::min(bytes, others.for_jobs == 0 ? std::max(share, needed) : share);
  }
  const std::size_t unit = layout_.geometry.chunk_unit(side);
  return bytes / unit * unit;
}

}  // namespace baton::detail

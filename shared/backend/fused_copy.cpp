#include "shared/backend/fused_copy.hpp"

#include <bit>

#include "shared/backend/strided_copy.hpp"

namespace baton::detail {

namespace {

void copy_tile(const Tiles& tiles, std::uint32_t tile) {
  const TensorMove& move =
      tiles.moves[tiles.move_of_tile != nullptr ? tiles.move_of_tile[tile] : 0];
  const TileRange range{move, tile};
  if (move.rank == 0 && move.from == move.to) {
    const std::size_t at = range.first * move.item_bytes;
    std::memcpy(tiles.target + move.offset + at, move.source + at,
                std::size_t{range.count} * move.item_bytes);
  } else if (move.rank == 0 && move.from == DType::float32 && move.to == DType::bfloat16) {
    // The usual cast has a loop of its own, which the compiler can vectorize.
    std::byte* const target = tiles.target + move.offset + 2 * range.first;
    const std::byte* const source = move.source + 4 * range.first;
    for (std::size_t at = 0; at < range.count; ++at) {
      store_item(target + 2 * at, to_bfloat(load_item<float>(source + 4 * at)));
    }
  } else {
    for (std::uint32_t at = 0; at < range.count; ++at) {
      copy_element(move, tiles.target, range.first + at);
    }
  }
}

}  // namespace

float half_to_float_on_host(std::uint16_t bits) {
  return static_cast<float>(std::bit_cast<_Float16>(bits));
}

std::uint16_t float_to_half_on_host(float value) {
  return std::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
}

void copy_tiles_on_host(const Tiles& tiles) {
  const std::int64_t count = tiles.count;
  copy_in_parts(count * std::int64_t{tile_bytes}, [&](std::int64_t part, std::int64_t parts) {
    for (std::int64_t tile = count * part / parts; tile < count * (part + 1) / parts; ++tile) {
      copy_tile(tiles, tiles.first + static_cast<std::uint32_t>(tile));
    }
  });
}

}  // namespace baton::detail

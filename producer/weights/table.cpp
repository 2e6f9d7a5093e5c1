#include "producer/weights/table.hpp"

#include <algorithm>
#include <baton/support/align.hpp>
#include <baton/support/fail.hpp>
#include <map>
#include <numeric>
#include <tuple>

namespace baton::detail {

namespace {

/// For each source, the index of the first that is the same memory.
std::vector<std::size_t> find_ties(std::span<const WeightSource> sources) {
  using Extents = std::vector<std::int64_t>;
  std::map<std::tuple<std::byte*, DType, Extents, Extents>, std::size_t> seen;
  std::vector<std::size_t> firsts;
  for (const auto& [name, dtype, shape, location, strides] : sources) {
    const std::size_t own = firsts.size();
    firsts.push_back(seen.try_emplace({location.data, dtype, shape, strides}, own).first->second);
  }
  return firsts;
}

/// The indices of the sources, from the last name in the alphabet to the first, and then any
/// without a name. A tie takes the place of its last name: a checkpoint that stores it once drops
/// `lm_head`, and keeps the embedding's.
std::vector<std::size_t> order_by_name(std::span<const WeightSource> sources) {
  std::vector<std::size_t> order(sources.size());
  std::iota(order.begin(), order.end(), 0);
  const auto name_of = [&](std::size_t index) -> const std::string& { return sources[index].name; };
  std::ranges::sort(order, std::greater{}, name_of);
  if (const auto twin = std::ranges::adjacent_find(order, {}, name_of); twin != order.end()) {
    fail(ErrorCode::invalid_argument, "two tensors are named \"", printable(name_of(*twin)), '"');
  }
  return order;
}

}  // namespace

MoveTable::MoveTable(std::vector<TensorMove> moves, int device)
    : moves_{std::move(moves)}, device_{device} {
  for (std::uint32_t index = 0; TensorMove& move : moves_) {
    move.first_tile = static_cast<std::uint32_t>(move_of_tile_.size());
    const std::size_t tiles = round_up(move.elements * move.item_bytes, tile_bytes) / tile_bytes;
    move_of_tile_.insert(move_of_tile_.end(), tiles, index++);
  }
  if (device >= 0 && !moves_.empty()) {
    const auto first = std::as_writable_bytes(std::span{moves_});
    const auto second = std::as_writable_bytes(std::span{move_of_tile_});
    std::byte* const room = uploaded_.emplace(first.size() + second.size(), device).data();
    copy_bytes({room, device}, {first.data()}, first.size());
    copy_bytes({room + first.size(), device}, {second.data()}, second.size());
  }
}

std::uint32_t MoveTable::tiles_before(std::size_t moves) const {
  return moves < size() ? moves_[moves].first_tile
                        : static_cast<std::uint32_t>(move_of_tile_.size());
}

void MoveTable::run(std::byte* target, std::size_t first, std::size_t end, Stream stream) const {
  Tiles tiles{target, moves_.data(), move_of_tile_.data(), tiles_before(first),
              tiles_before(end) - tiles_before(first)};
  if (device_ < 0) {
    copy_tiles_on_host(tiles);
  } else if (tiles.count != 0) {
    tiles.moves = reinterpret_cast<const TensorMove*>(uploaded_->data());
    tiles.move_of_tile = reinterpret_cast<const std::uint32_t*>(tiles.moves + size());
    copy_tiles_on_gpu(tiles, device_, stream);
  }
}

WeightsCopy::WeightsCopy(std::span<const WeightSource> sources, int device,
                         std::optional<DType> cast)
    : device_{device} {
  require_cast(cast);
  const std::vector<std::size_t> firsts = find_ties(sources);
  std::vector<std::optional<std::size_t>> offsets(sources.size());
  std::vector<NamedTensor> named;
  for (const std::size_t index : order_by_name(sources)) {
    const TensorInfo stored = stored_as(sources[index], cast);
    std::optional<std::size_t>& offset = offsets[firsts[index]];
    if (!offset && stored.bytes() != 0) {
      offset = round_up(bytes_, limits::slot_alignment);
      bytes_ = *offset + stored.bytes();
    }
    if (bytes_ > limits::pool_bytes) {
      fail(ErrorCode::invalid_argument, "the weights take more than ",
           readable_bytes(limits::pool_bytes));
    }
    if (!sources[index].name.empty()) {
      named.push_back({sources[index].name, stored, offset.value_or(0)});
    }
  }
  std::ranges::reverse(named);
  descriptions_ = Descriptions{named};

  std::vector<TensorMove> moves;
  for (std::size_t index = 0; const WeightSource& source : sources) {
    moves_before_.push_back(moves.size());
    if (const auto offset = offsets[index++]) {
      const TensorMove move = plan_move(source, stored_as(source, cast), *offset);
      source.location.device == device ? moves.push_back(move)
                                       : visitors_.push_back({move, source.location.device});
    }
  }
  moves_before_.push_back(moves.size());
  local_.emplace(std::move(moves), device);
}

std::size_t WeightsCopy::start(std::byte* target, std::size_t started, std::size_t sources,
                               Stream stream) const {
  // Few launches of at least 32 MiB each, so that the gaps between them do not show.
  const std::uint32_t least = std::max(local_->tiles_before(local_->size()) / 16, 1024U);
  const std::size_t ready = moves_before_[std::min(sources, moves_before_.size() - 1)];
  if (device_ < 0 || local_->tiles_before(ready) < local_->tiles_before(started) + least) {
    return started;
  }
  local_->run(target, started, ready, stream);
  return ready;
}

void WeightsCopy::finish(std::byte* target, std::size_t started, Stream stream) const {
  local_->run(target, started, local_->size(), stream);
  for (const auto& [move, device] : visitors_) {
    copy_part(move, {0, move.elements * move.item_bytes}, device, {},
              {target + move.offset, device_});
  }
  if (device_ >= 0) {
    synchronize(device_, stream);
  }
}

}  // namespace baton::detail

baton::WeightsTable::WeightsTable(std::span<const WeightSource> sources, int device,
                                  std::optional<DType> cast)
    : copy_{std::make_shared<detail::WeightsCopy>(sources, device, cast)} {}

std::size_t baton::WeightsTable::bytes() const { return copy_->bytes(); }

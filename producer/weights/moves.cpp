#include "producer/weights/moves.hpp"

#include <baton/stash.hpp>
#include <baton/support/align.hpp>
#include <baton/support/fail.hpp>

namespace baton::detail {

void require_cast(std::optional<DType> cast) {
  if (cast && !is_castable(*cast)) {
    fail(ErrorCode::invalid_argument,
         "weights can be cast to float16, bfloat16, float32 or float64, not to ", to_string(*cast));
  }
}

TensorInfo stored_as(const WeightSource& source, std::optional<DType> cast) {
  try {
    if (!source.strides.empty() && source.strides.size() != source.shape.size()) {
      fail(ErrorCode::invalid_argument, "it has ", source.shape.size(), " dimensions and ",
           source.strides.size(), " strides");
    }
    TensorInfo tensor{cast && is_castable(source.dtype) ? *cast : source.dtype, source.shape};
    if (tensor.bytes() != 0 && source.location.data == nullptr) {
      fail(ErrorCode::invalid_argument, "it has no memory");
    }
    return tensor;
  } catch (const Error& error) {
    fail(error.code(), "cannot copy \"", printable(source.name), "\": ", error.what());
  }
}

TensorMove plan_move(const WeightSource& source, const TensorInfo& stored, std::size_t offset) {
  const auto item = static_cast<std::int64_t>(size_of(source.dtype));
  const auto stored_item = static_cast<std::uint8_t>(size_of(stored.dtype()));
  TensorMove move{source.location.data,
                  offset,
                  stored.elements(),
                  0,
                  source.dtype,
                  stored.dtype(),
                  stored_item,
                  0,
                  {},
                  {item}};
  for (std::size_t axis = source.strides.size(); axis-- > 0;) {
    if (source.shape[axis] == 1) {
      continue;
    }
    if (const int inner = move.rank - 1;
        inner >= 0 && source.strides[axis] == move.shape[inner] * move.strides[inner]) {
      move.shape[inner] *= source.shape[axis];
    } else {
      move.shape[move.rank] = source.shape[axis];
      move.strides[move.rank++] = source.strides[axis];
    }
  }
  if (move.rank == 1 && move.strides[0] == item) {
    move.rank = 0;
  }
  return move;
}

bool copy_part(TensorMove move, MovePart part, int device, std::optional<Stream> stream,
               Location target) {
  if (part.bytes == 0) {
    return false;
  }
  const auto order =
      device >= 0 && stream ? std::optional{DeviceStream{device, *stream}} : std::nullopt;
  if (device != target.device && move.rank == 0 && move.from == move.to) {
    return copy_bytes(target, {const_cast<std::byte*>(move.source) + part.start, device},
                      part.bytes, order);
  }
  if (device != target.device) {
    // It is cast and made row-major on its own side, so that one dense copy crosses the bus.
    const Stash dense{part.bytes, device};
    copy_part(move, part, device, stream, {dense.data(), device});
    return copy_bytes(target, {dense.data(), device}, part.bytes, order);
  }
  move.offset = 0;
  // The tiles are placed from where the whole tensor would start.
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(target.data) - part.start;
  const Tiles tiles{reinterpret_cast<std::byte*>(start),  // NOLINT(performance-no-int-to-ptr)
                    &move, nullptr, static_cast<std::uint32_t>(part.start / tile_bytes),
                    static_cast<std::uint32_t>(round_up(part.bytes, tile_bytes) / tile_bytes)};
  if (device < 0) {
    copy_tiles_on_host(tiles);
    return false;
  }
  copy_tiles_on_gpu(tiles, device, order ? order->stream : side_stream(device));
  if (!order) {
    synchronize(device, side_stream(device));
  }
  return order.has_value();
}

}  // namespace baton::detail

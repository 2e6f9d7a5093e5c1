// How one tensor is stored, and how it is copied on its own.
#pragma once

#include <baton/weights_publisher.hpp>

#include "shared/backend/fused_copy.hpp"

namespace baton::detail {

/// Throws `invalid_argument` unless tensors can be cast to this type.
void require_cast(std::optional<DType> cast);
/// The row-major tensor that readers get. Throws `invalid_argument`, naming the source.
TensorInfo stored_as(const WeightSource& source, std::optional<DType> cast);
/// Describes the source along as few axes as possible.
TensorMove plan_move(const WeightSource& source, const TensorInfo& stored, std::size_t offset);

/// Some of a tensor's stored bytes, from a multiple of `tile_bytes` to another or to its end.
struct MovePart {
  std::size_t start;
  std::size_t bytes;
};

/// Copies a part of a tensor on `device` to `target`, whatever the move's offset. With a stream and
/// both ends on one GPU, it queues the copy and returns true. Otherwise it waits for it.
bool copy_part(TensorMove move, MovePart part, int device, std::optional<Stream> stream,
               Location target);

}  // namespace baton::detail

#pragma once

#include <baton/device.hpp>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace baton::detail {

/// A copy between two layouts, reduced to runs of adjacent bytes along as few axes as possible. It
/// is passed to a kernel by value.
struct StridedCopy {
  /// An axis has at least two elements, so no array that fits a pool has more.
  static constexpr std::size_t most_axes = 48;

  struct Axis {
    std::int64_t extent;
    std::int64_t target_stride;
    std::int64_t source_stride;
  };

  std::byte* target;
  const std::byte* source;
  std::int64_t run_bytes;
  std::size_t rank;
  Axis axes[most_axes];  // NOLINT(*-avoid-c-arrays): std::array is host-only. Innermost first.
};

/// Strides are in bytes. An axis along which the target does not move is copied once.
StridedCopy plan_copy(std::byte* target, std::span<const std::int64_t> target_strides,
                      const std::byte* source, std::span<const std::int64_t> source_strides,
                      std::span<const std::int64_t> shape, std::size_t item_bytes);

using CopyPart = std::function<void(std::int64_t part, std::int64_t parts)>;
/// Splits a large copy among new threads. A framework's thread pool would not survive a fork.
void copy_in_parts(std::int64_t bytes, const CopyPart& copy, std::int64_t sharers = 1);

void copy_on_host(const StridedCopy& copy);
void copy_on_gpu(StridedCopy copy, int device, Stream stream);

}  // namespace baton::detail

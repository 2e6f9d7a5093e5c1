// Finds which views of memory overlap, and a layout for them that leaves out the gaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace baton::detail {

/// A view with at least one element. Offsets and strides are in bytes, and no stride is negative.
struct StridedView {
  std::size_t index;  ///< Identifies the view to the caller.
  std::int64_t start;
  std::int64_t item;
  std::span<const std::int64_t> shape;
  std::vector<std::int64_t> strides;

  /// The bytes from its first to its last, gaps included.
  [[nodiscard]] std::int64_t span() const;
};

/// Views that may overlap one another, and overlap no other.
struct ViewGroup {
  std::vector<StridedView> views;
  /// Whether the starts and strides were changed to a smaller layout. Elements that shared memory
  /// still do.
  bool moved = false;
};

/// Makes a lone view dense, with its axes in the same order, and says whether it had gaps.
bool close_gaps(StridedView& view);

/// Each view must start at a multiple of its item size, which is a power of two.
std::vector<ViewGroup> group_views(std::vector<StridedView> views);

}  // namespace baton::detail

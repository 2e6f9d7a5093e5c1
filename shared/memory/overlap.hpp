// Finds which views of memory overlap, and a layout for them that leaves out the gaps.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace baton::detail {

/// A view with at least one element. All is in bytes, and no stride is negative.
struct StridedView {
  std::size_t index;  ///< The caller's name for it.
  std::int64_t start;
  std::int64_t item;
  std::span<const std::int64_t> shape;
  std::vector<std::int64_t> strides;

  /// From its first byte to its last.
  [[nodiscard]] std::int64_t span() const;
};

/// Views that may overlap one another, and overlap no other.
struct ViewGroup {
  std::vector<StridedView> views;
  /// Their starts and strides are those of a smaller layout, in which the same elements coincide.
  bool moved = false;
};

/// Each view must start at a multiple of its item size, which is a power of two.
std::vector<ViewGroup> group_views(std::vector<StridedView> views);

}  // namespace baton::detail

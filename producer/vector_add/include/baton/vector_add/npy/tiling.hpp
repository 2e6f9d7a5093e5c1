#pragma once

#include <baton/vector_add/npy/header.hpp>
#include <functional>

namespace baton::npy {

/// A rectangular part of a row-major array.
struct Box {
  Shape origin;
  Shape extent;

  [[nodiscard]] std::size_t elements() const;
  /// The same part of the array's transpose.
  [[nodiscard]] Box transposed() const;
};

/// Cuts an array into boxes of at most `capacity` elements. They lie in long runs both in the array
/// and in its transpose, so that files of either order are read without seeking for each element.
class Tiling {
 public:
  /// `shape` has at least one dimension.
  Tiling(Shape shape, std::size_t capacity);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] std::size_t count() const;
  [[nodiscard]] Box box(std::size_t index) const;

 private:
  [[nodiscard]] std::size_t boxes_along(std::size_t axis) const;

  Shape shape_;
  Shape extent_;
};

/// Calls `visit(offset in the array, offset in the box, length)`, in elements, for each stretch of
/// the box that is contiguous in the array.
void for_each_run(const Shape& shape, const Box& box,
                  const std::function<void(std::size_t, std::size_t, std::size_t)>& visit);

/// Rewrites a dense column-major box as a row-major one.
void to_row_major(const std::byte* source, std::byte* target, const Shape& extent,
                  std::size_t element_size);

}  // namespace baton::npy

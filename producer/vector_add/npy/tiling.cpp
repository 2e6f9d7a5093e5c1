#include <algorithm>
#include <baton/vector_add/npy/tiling.hpp>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

namespace baton::npy {

namespace {

std::size_t product(std::span<const std::size_t> lengths) {
  return std::accumulate(lengths.begin(), lengths.end(), std::size_t{1}, std::multiplies{});
}

/// Calls `visit(offset)` for each index within `extent`, last axis fastest.
template <class Visit>
void for_each_offset(std::span<const std::size_t> extent, const Shape& strides, Visit visit) {
  Shape index(extent.size());
  std::size_t offset = 0;
  for (std::size_t left = product(extent); left > 0; --left) {
    visit(offset);
    for (std::size_t axis = extent.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < extent[axis]) {
        break;
      }
      offset -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

template <std::size_t Size>
void gather(const std::byte* source, std::byte* target, const Shape& extent) {
  Shape strides(extent.size());
  std::exclusive_scan(extent.begin(), extent.end(), strides.begin(), Size, std::multiplies{});
  // A cache line's worth of columns at a time: each is then read in order, and each line written
  // whole.
  constexpr std::size_t strip = 64 / Size;
  const std::size_t columns = extent.back();
  const std::size_t step = strides.back();
  for (std::size_t first = 0; first < columns; first += strip) {
    const std::size_t width = std::min(strip, columns - first);
    std::byte* line = target + first * Size;
    for_each_offset(std::span{extent}.first(extent.size() - 1), strides, [&](std::size_t row) {
      for (std::size_t column = 0; column < width; ++column) {
        std::memcpy(line + column * Size, source + row + (first + column) * step, Size);
      }
      line += columns * Size;
    });
  }
}

}  // namespace

std::size_t Box::elements() const { return product(extent); }

Box Box::transposed() const {
  return {{origin.rbegin(), origin.rend()}, {extent.rbegin(), extent.rend()}};
}

Tiling::Tiling(Shape shape, std::size_t capacity)
    : shape_{std::move(shape)}, extent_(shape_.size(), 1) {
  const auto widen = [&](std::size_t axis, std::size_t budget) {
    const std::size_t others = product(extent_) / extent_[axis];
    extent_[axis] = std::max(extent_[axis], std::min(shape_[axis], budget / others));
    return extent_[axis] >= shape_[axis];
  };
  // The leading axes get their share of the box, and the trailing axes all the rest.
  const auto share = static_cast<std::size_t>(std::sqrt(static_cast<double>(capacity)));
  for (std::size_t axis = 0; axis < shape_.size() && widen(axis, share); ++axis) {
  }
  for (std::size_t axis = shape_.size(); axis-- > 0 && widen(axis, capacity);) {
  }
}

std::size_t Tiling::boxes_along(std::size_t axis) const {
  return (shape_[axis] + extent_[axis] - 1) / extent_[axis];
}

std::size_t Tiling::count() const {
  std::size_t count = 1;
  for (std::size_t axis = 0; axis < shape_.size(); ++axis) {
    count *= boxes_along(axis);
  }
  return count;
}

Box Tiling::box(std::size_t index) const {
  Box box{Shape(shape_.size()), Shape(shape_.size())};
  for (std::size_t axis = shape_.size(); axis-- > 0; index /= boxes_along(axis)) {
    box.origin[axis] = index % boxes_along(axis) * extent_[axis];
    box.extent[axis] = std::min(extent_[axis], shape_[axis] - box.origin[axis]);
  }
  return box;
}

void for_each_run(const Shape& shape, const Box& box,
                  const std::function<void(std::size_t, std::size_t, std::size_t)>& visit) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), std::size_t{1},
                      std::multiplies{});
  std::size_t outer = shape.size() - 1;
  while (outer > 0 && box.extent[outer] == shape[outer]) {
    --outer;
  }
  const std::size_t length = box.extent[outer] * strides[outer];
  const std::size_t start =
      std::inner_product(box.origin.begin(), box.origin.end(), strides.begin(), std::size_t{0});
  std::size_t in_box = 0;
  for_each_offset(std::span{box.extent}.first(outer), strides, [&](std::size_t offset) {
    visit(start + offset, std::exchange(in_box, in_box + length), length);
  });
}

void to_row_major(const std::byte* source, std::byte* target, const Shape& extent,
                  std::size_t element_size) {
  (element_size == 2   ? gather<2>
   : element_size == 4 ? gather<4>
                       : gather<8>)(source, target, extent);
}

}  // namespace baton::npy

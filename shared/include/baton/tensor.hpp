#pragma once

#include <array>
#include <baton/limits.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace baton {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  uint8,          ///< An unsigned integer of 8 bits.
  uint16,         ///< An unsigned integer of 16 bits.
  uint32,         ///< An unsigned integer of 32 bits.
  uint64,         ///< An unsigned integer of 64 bits.
  int8,           ///< A signed integer of 8 bits.
  int16,          ///< A signed integer of 16 bits.
  int32,          ///< A signed integer of 32 bits.
  int64,          ///< A signed integer of 64 bits.
  float8_e4m3fn,  ///< A float of 8 bits, with 4 for the exponent and no infinities.
  float8_e5m2,    ///< A float of 8 bits, with 5 for the exponent.
  float16,        ///< An IEEE float of 16 bits.
  bfloat16,       ///< A float of 16 bits, with the exponent of a `float32`.
  float32,        ///< An IEEE float of 32 bits.
  float64,        ///< An IEEE float of 64 bits.
  complex64,      ///< A pair of `float32`.
  complex128,     ///< A pair of `float64`.
  boolean,        ///< A truth value in one byte.
};

/// Returns the size of one element, in bytes.
[[nodiscard]] std::size_t size_of(DType dtype);
/// Returns the type's name as Python's frameworks spell it, such as "float32" or "bool".
[[nodiscard]] std::string_view to_string(DType dtype);

/// The type, shape and strides of a tensor. Strides count elements and are not negative. No call
/// blocks.
class TensorInfo {
 public:
  /// A shape or a list of strides, with one number for each dimension.
  using Extents = std::span<const std::int64_t>;

  /// Describes one `uint8` with no dimensions.
  TensorInfo() = default;
  /// Describes a tensor, which is dense and row-major if no strides are given. Throws
  /// `invalid_argument` for more than `limits::rank` dimensions, a negative or oversized length or
  /// stride, or the wrong number of strides.
  TensorInfo(DType dtype, Extents shape, Extents strides = {});
  /// Describes a tensor as above, from lists in braces.
  TensorInfo(DType dtype, std::initializer_list<std::int64_t> shape,
             std::initializer_list<std::int64_t> strides = {})
      : TensorInfo{dtype, Extents{shape}, Extents{strides}} {}

  /// Returns the type of the elements.
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  /// Returns the length of each dimension.
  [[nodiscard]] Extents shape() const noexcept { return {shape_.data(), rank_}; }
  /// Returns the stride of each dimension, in elements.
  [[nodiscard]] Extents strides() const noexcept { return {strides_.data(), rank_}; }
  /// Returns the number of elements.
  [[nodiscard]] std::size_t elements() const noexcept { return elements_; }
  /// Returns the bytes from the start of the first element to the end of the last.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

  /// Returns whether type, shape and strides are all equal.
  bool operator==(const TensorInfo&) const = default;

 private:
  DType dtype_ = DType::uint8;
  std::size_t rank_ = 0;
  std::size_t elements_ = 1;
  std::size_t bytes_ = 1;
  std::array<std::int64_t, limits::rank> shape_{};
  std::array<std::int64_t, limits::rank> strides_{};
};

}  // namespace baton

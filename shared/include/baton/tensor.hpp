#pragma once

#include <array>
#include <baton/limits.hpp>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string_view>

namespace baton {

enum class DType : std::uint8_t {
  uint8,
  uint16,
  uint32,
  uint64,
  int8,
  int16,
  int32,
  int64,
  float8_e4m3fn,
  float8_e5m2,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  boolean,
};

[[nodiscard]] std::size_t size_of(DType dtype);
[[nodiscard]] std::string_view to_string(DType dtype);

/// The type, shape and strides of a tensor. Strides count elements and are not negative.
class TensorInfo {
 public:
  using Extents = std::span<const std::int64_t>;

  TensorInfo() = default;
  /// Without strides the tensor is dense and row-major. Throws `invalid_argument`.
  TensorInfo(DType dtype, Extents shape, Extents strides = {});
  TensorInfo(DType dtype, std::initializer_list<std::int64_t> shape,
             std::initializer_list<std::int64_t> strides = {})
      : TensorInfo{dtype, Extents{shape}, Extents{strides}} {}

  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  [[nodiscard]] Extents shape() const noexcept { return {shape_.data(), rank_}; }
  [[nodiscard]] Extents strides() const noexcept { return {strides_.data(), rank_}; }
  [[nodiscard]] std::size_t elements() const noexcept { return elements_; }
  /// From the first byte of the first element to the last byte of the last.
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }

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

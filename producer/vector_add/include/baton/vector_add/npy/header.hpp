#pragma once

#include <baton/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace baton::npy {

using Shape = std::vector<std::size_t>;

/// The longest header that is read: far more than an array of numbers needs.
inline constexpr std::size_t longest_header = 65'536;

/// What a .npy file's header says about its array.
struct Header {
  DType dtype = DType::float32;
  bool swapped = false;  ///< The bytes are not in this machine's order.
  bool fortran_order = false;
  Shape shape;
  std::size_t elements = 1;
  std::size_t data_offset = 0;

  [[nodiscard]] std::size_t data_bytes() const { return elements * size_of(dtype); }
};

/// Reads the start of a .npy file (format 1.0 to 3.0). Throws `invalid_argument`, with the cause.
Header parse_header(std::string_view start);
/// The start of a file in this machine's byte order; its length is the data's offset.
std::string write_header(DType dtype, const Shape& shape, bool fortran_order);
/// "(3, 4)", as Python writes it.
std::string spell_shape(const Shape& shape);

}  // namespace baton::npy

#pragma once

#include <array>
#include <baton/vector_add/npy/files.hpp>
#include <baton/vector_add/npy/tiling.hpp>
#include <optional>
#include <variant>

namespace baton::npy {

/// A number as Python would read it.
struct Number {
  double value = 0;
  bool integral = false;
  std::optional<std::int64_t> exact;  ///< If it is integral and fits.
};

/// The two sides of a sum, each a .npy file or a plain number, under NumPy's rules.
class Operands {
 public:
  /// Throws if the two cannot be added.
  Operands(const std::string& a, const std::string& b);

  [[nodiscard]] const Header& result() const { return result_; }
  /// The shape in which to walk the files: flat, unless their orders differ.
  [[nodiscard]] const Shape& walk_shape() const { return walk_shape_; }
  /// Writes one side's part of a box, row-major and in the result's type.
  void read(std::size_t side, const Box& box, std::byte* target);

 private:
  using Operand = std::variant<Number, InputFile>;

  void settle_type();
  void read_file(const InputFile& file, const Box& box, std::byte* target);

  std::array<Operand, 2> sides_;
  Header result_;
  Shape walk_shape_;
  bool orders_differ_ = false;
  std::vector<std::byte> scratch_;
};

}  // namespace baton::npy

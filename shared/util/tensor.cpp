#include <algorithm>
#include <baton/support/fail.hpp>
#include <baton/tensor.hpp>

namespace baton {

namespace {

using detail::fail;

struct TypeFacts {
  std::string_view name;
  std::size_t size;
};

const TypeFacts& facts(DType dtype) {
  static constexpr auto table = std::to_array<TypeFacts>({{"uint8", 1},
                                                          {"uint16", 2},
                                                          {"uint32", 4},
                                                          {"uint64", 8},
                                                          {"int8", 1},
                                                          {"int16", 2},
                                                          {"int32", 4},
                                                          {"int64", 8},
                                                          {"float8_e4m3fn", 1},
                                                          {"float8_e5m2", 1},
                                                          {"float16", 2},
                                                          {"bfloat16", 2},
                                                          {"float32", 4},
                                                          {"float64", 8},
                                                          {"complex64", 8},
                                                          {"complex128", 16},
                                                          {"bool", 1}});
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= table.size()) {
    fail(ErrorCode::invalid_argument, "unknown element type ", index);
  }
  return table[index];
}

std::int64_t multiply_add(std::int64_t a, std::int64_t b, std::int64_t addend = 0) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, addend, &result)) {
    fail(ErrorCode::invalid_argument, "the tensor's size does not fit 64 bits");
  }
  return result;
}

}  // namespace

std::size_t size_of(DType dtype) { return facts(dtype).size; }

std::string_view to_string(DType dtype) { return facts(dtype).name; }

TensorInfo::TensorInfo(DType dtype, Extents shape, Extents strides)
    : dtype_{dtype}, rank_{shape.size()} {
  if (rank_ > limits::rank) {
    fail(ErrorCode::invalid_argument, "a tensor has at most ", limits::rank, " dimensions, not ",
         rank_);
  }
  if (!strides.empty() && strides.size() != rank_) {
    fail(ErrorCode::invalid_argument, "a tensor of ", rank_, " dimensions cannot have ",
         strides.size(), " strides");
  }
  std::int64_t elements = 1;
  std::int64_t reach = 1;
  for (std::size_t axis = rank_; axis-- > 0;) {
    shape_[axis] = shape[axis];
    strides_[axis] = strides.empty() ? elements : strides[axis];
    if (shape_[axis] < 0 || strides_[axis] < 0) {
      fail(ErrorCode::invalid_argument, "dimension ", axis,
           " of the tensor has a negative length or stride");
    }
    elements = multiply_add(elements, shape_[axis]);
    reach = multiply_add(std::max<std::int64_t>(shape_[axis] - 1, 0), strides_[axis], reach);
  }
  const auto element_size = static_cast<std::int64_t>(size_of(dtype));
  elements_ = static_cast<std::size_t>(elements);
  bytes_ = elements == 0 ? 0 : static_cast<std::size_t>(multiply_add(reach, element_size));
}

}  // namespace baton

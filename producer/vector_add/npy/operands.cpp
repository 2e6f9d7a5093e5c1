#include <algorithm>
#include <baton/vector_add/elements.hpp>
#include <baton/vector_add/npy/operands.hpp>
#include <charconv>
#include <cstdlib>
#include <utility>

namespace baton::npy {

namespace {

using support::fail;
using vector_add::with_element_type;

std::optional<Number> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  const char* const end = text.end();
  Number number;
  if (text.empty() || std::from_chars(text.begin(), end, number.value).ptr != end) {
    return std::nullopt;
  }
  // Out of range, from_chars gives nothing, where Python gives infinity or zero as strtod does.
  number.value = std::strtod(std::string{text}.c_str(), nullptr);
  std::int64_t exact = 0;
  const auto [stop, error] = std::from_chars(text.begin(), end, exact);
  number.integral = stop == end;
  if (number.integral && error == std::errc{}) {
    number = {static_cast<double>(exact), true, exact};
  }
  return number;
}

std::variant<Number, InputFile> open_operand(const std::string& text) {
  const auto number = parse_number(text);
  if (!number) {
    return InputFile{text};
  }
  if (std::error_code ignored; std::filesystem::is_regular_file(text, ignored)) {
    fail(ErrorCode::invalid_argument, text, " is both a number and a file here; write ./", text,
         " for the file, or run in another folder for the number");
  }
  return *number;
}

bool is_integer(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

template <class T>
T convert(const Number& number) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(number.exact.value_or(0));
  } else if constexpr (std::is_same_v<T, vector_add::Half>) {
    return vector_add::narrow_on_host(number.value);
  } else {
    return static_cast<T>(number.value);
  }
}

void require_alike(const InputFile& a, const InputFile& b) {
  if (a.header().shape != b.header().shape) {
    fail(ErrorCode::invalid_argument, "the shapes differ: ", a.path(), " is ",
         spell_shape(a.header().shape), " and ", b.path(), " is ", spell_shape(b.header().shape),
         "; give arrays of one shape, or a plain number");
  }
  if (a.header().dtype != b.header().dtype) {
    fail(ErrorCode::invalid_argument, "the types differ: ", a.path(), " is ",
         to_string(a.header().dtype), " and ", b.path(), " is ", to_string(b.header().dtype),
         "; convert one with astype()");
  }
}

}  // namespace

Operands::Operands(const std::string& a, const std::string& b)
    : sides_{open_operand(a), open_operand(b)} {
  const auto* first = std::get_if<InputFile>(&sides_.front());
  const auto* second = std::get_if<InputFile>(&sides_.back());
  result_.dtype = DType::int64;
  if (first != nullptr || second != nullptr) {
    result_ = (first != nullptr ? first : second)->header();
  }
  if (first != nullptr && second != nullptr) {
    require_alike(*first, *second);
    orders_differ_ = first->header().fortran_order != second->header().fortran_order;
  }
  result_.fortran_order = result_.fortran_order && !orders_differ_;
  orders_differ_ = orders_differ_ && result_.shape.size() > 1;
  walk_shape_ = orders_differ_ ? result_.shape : Shape{result_.elements};
  settle_type();
}

void Operands::settle_type() {
  // A plain number takes the array's type, except that a fraction makes integers float64.
  for (const Operand& side : sides_) {
    const auto* number = std::get_if<Number>(&side);
    if (number != nullptr && !number->integral && is_integer(result_.dtype)) {
      result_.dtype = DType::float64;
    }
  }
  for (const Operand& side : sides_) {
    const auto* number = std::get_if<Number>(&side);
    if (number != nullptr && is_integer(result_.dtype) &&
        (!number->exact ||
         (result_.dtype == DType::int32 && !std::in_range<std::int32_t>(*number->exact)))) {
      fail(ErrorCode::invalid_argument, "the number does not fit ", to_string(result_.dtype),
           "; write it with a decimal point to get a float64 result");
    }
  }
}

void Operands::read(std::size_t side, const Box& box, std::byte* target) {
  if (const auto* file = std::get_if<InputFile>(&sides_.at(side))) {
    read_file(*file, box, target);
    return;
  }
  with_element_type(result_.dtype, [&]<class T>(T) {
    std::fill_n(reinterpret_cast<T*>(target), box.elements(),
                convert<T>(std::get<Number>(sides_.at(side))));
  });
}

void Operands::read_file(const InputFile& file, const Box& box, std::byte* target) {
  const DType stored = file.header().dtype;
  const std::size_t size = size_of(stored);
  const auto read_box = [&](const Shape& shape, const Box& part, std::byte* into) {
    for_each_run(shape, part, [&](std::size_t in_file, std::size_t in_box, std::size_t length) {
      file.read(in_file, length, into + in_box * size);
    });
  };
  const bool transposed = orders_differ_ && file.header().fortran_order;
  if (!transposed && stored == result_.dtype) {
    read_box(walk_shape_, box, target);
    return;
  }
  scratch_.resize(box.elements() * size);
  if (transposed) {
    read_box({walk_shape_.rbegin(), walk_shape_.rend()}, box.transposed(), scratch_.data());
    to_row_major(scratch_.data(), target, box.extent, size);
    return;
  }
  read_box(walk_shape_, box, scratch_.data());
  with_element_type(stored, [&]<class T>(T) {
    if constexpr (std::is_integral_v<T>) {
      std::ranges::transform(std::span{reinterpret_cast<const T*>(scratch_.data()), box.elements()},
                             reinterpret_cast<double*>(target),
                             [](T value) { return static_cast<double>(value); });
    }
  });
}

}  // namespace baton::npy

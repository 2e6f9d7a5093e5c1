#include "producer/npy/header.hpp"

#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <limits>
#include <optional>

#include "shared/vector_add/elements.hpp"

namespace baton::npy {

namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr std::size_t most_dimensions = 64;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  detail::fail(ErrorCode::invalid_argument, parts...);
}

std::string type_code(DType dtype) { return detail::concat(to_string(dtype)[0], size_of(dtype)); }

/// Reads the Python literal in a header: a dictionary of strings, booleans and tuples of integers.
class Literal {
 public:
  explicit Literal(std::string_view text) : rest_{text} {}

  bool accept(std::string_view token) {
    skip_spaces();
    const bool found = rest_.starts_with(token);
    rest_.remove_prefix(found ? token.size() : 0);
    return found;
  }

  void expect(std::string_view token) {
    if (!accept(token)) {
      refuse("its header is damaged: ", token, " is missing");
    }
  }

  /// Calls `read_item` for each item of a comma-separated list, up to `closer`.
  template <class ReadItem>
  void items(std::string_view closer, ReadItem read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",")) {
        expect(closer);
        return;
      }
    }
  }

  std::string_view string() {
    const char quote = accept("\"") ? '"' : (expect("'"), '\'');
    const std::string_view text = rest_.substr(0, rest_.find(quote));
    rest_.remove_prefix(text.size());
    expect({&quote, 1});
    return text;
  }

  bool boolean() { return accept("True") || (expect("False"), false); }

  std::size_t integer() {
    skip_spaces();
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error != std::errc{}) {
      refuse("its header is damaged: a dimension is not a usable number");
    }
    rest_.remove_prefix(static_cast<std::size_t>(end - rest_.data()));
    accept("L");  // As Python 2 wrote it.
    return value;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  std::string_view rest_;
};

void read_type(Literal& literal, Header& header) {
  constexpr std::string_view remedy =
      "; convert it to float16, float32, float64, int32 or int64 with astype()";
  if (literal.accept("[")) {
    refuse("it holds a structured array", remedy);
  }
  const std::string_view description = literal.string();
  const std::string_view code =
      description.substr(std::min(description.find_first_not_of("<>=|"), description.size()));
  const auto* found = std::ranges::find(vector_add::element_types, code, type_code);
  if (found == vector_add::element_types.end()) {
    refuse(fmt::format("its element type \"{}\" is not supported",
                       detail::printable(description.substr(0, 32))),
           remedy);
  }
  header.dtype = *found;
  header.swapped = description[0] == (native_order == '<' ? '>' : '<');
}

void count_elements(Header& header) {
  if (header.shape.size() > most_dimensions) {
    refuse("it has more than ", most_dimensions, " dimensions");
  }
  constexpr std::size_t most = std::numeric_limits<std::int64_t>::max() / 16;
  std::size_t product = 1;
  for (const std::size_t length : header.shape) {
    if (length > most / product) {
      refuse("its shape ", spell_shape(header.shape), " is too large for any file");
    }
    product *= std::max<std::size_t>(length, 1);
  }
  header.elements = std::ranges::count(header.shape, 0U) == 0 ? product : 0;
}

Header parse_dictionary(std::string_view text) {
  Header header;
  Literal literal{text};
  unsigned keys_seen = 0;
  literal.expect("{");
  literal.items("}", [&] {
    const std::string_view key = literal.string();
    literal.expect(":");
    if (key == "descr") {
      read_type(literal, header);
      keys_seen |= 1U;
    } else if (key == "fortran_order") {
      header.fortran_order = literal.boolean();
      keys_seen |= 2U;
    } else if (key == "shape") {
      header.shape.clear();
      literal.expect("(");
      literal.items(")", [&] { header.shape.push_back(literal.integer()); });
      keys_seen |= 4U;
    } else {
      refuse(fmt::format("its header has the unknown key \"{}\"",
                         detail::printable(key.substr(0, 32))));
    }
  });
  if (keys_seen != 7) {
    refuse("its header lacks descr, fortran_order or shape");
  }
  count_elements(header);
  return header;
}

}  // namespace

Header parse_header(std::string_view start) {
  if (start.starts_with("PK")) {
    refuse("it is a zip archive, such as .npz; unzip it, or save one array with numpy.save");
  }
  if (!start.starts_with(magic)) {
    refuse(start.empty() ? "it is empty" : "it is not a .npy file", "; write it with numpy.save");
  }
  const auto byte_at = [&](std::size_t index) -> std::size_t {
    if (index >= start.size()) {
      refuse("it is truncated within its header; copy or save it again");
    }
    return static_cast<unsigned char>(start[index]);
  };
  const std::size_t version = byte_at(magic.size());
  if (version < 1 || version > 3) {
    refuse("it has the unknown .npy format version ", version, "; save it again with numpy.save");
  }
  const std::size_t length_at = magic.size() + 2;
  const std::size_t text_at = length_at + (version == 1 ? 2 : 4);
  std::size_t length = 0;
  for (std::size_t index = text_at; index-- > length_at;) {
    length = length << 8 | byte_at(index);
  }
  if (text_at + length > longest_header) {
    refuse("its header is longer than ", longest_header, " bytes");
  }
  byte_at(text_at + length - 1);
  Header header = parse_dictionary(start.substr(text_at, length));
  header.data_offset = text_at + length;
  return header;
}

std::string write_header(DType dtype, const Shape& shape, bool fortran_order) {
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': {}, 'shape': {}, }}", native_order,
                  type_code(dtype), fortran_order ? "True" : "False", spell_shape(shape));
  // NumPy leaves room for the first or last dimension to grow, then aligns the data.
  constexpr std::size_t growth_digits = 21;
  if (!shape.empty()) {
    text.append(growth_digits - std::to_string(fortran_order ? shape.back() : shape[0]).size(),
                ' ');
  }
  constexpr std::size_t alignment = 64;
  const std::size_t unpadded = magic.size() + 4 + text.size() + 1;
  text.append(alignment - unpadded % alignment, ' ');
  text += '\n';
  return std::string{magic} + '\1' + '\0' + static_cast<char>(text.size() & 0xff) +
         static_cast<char>(text.size() >> 8) + text;
}

std::string spell_shape(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

}  // namespace baton::npy

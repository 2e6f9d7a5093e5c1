#include <spdlog/fmt/fmt.h>

#include <algorithm>
#include <array>
#include <baton/vector_add/npy/header.hpp>
#include <bit>
#include <limits>
#include <map>
#include <optional>

#include "producer/vector_add/npy/literal.hpp"

namespace baton::npy {

namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr std::size_t most_dimensions = 64;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  support::fail(ErrorCode::invalid_argument, parts...);
}

std::string type_code(DType dtype) { return support::concat(to_string(dtype)[0], size_of(dtype)); }

using Kind = Literal::Kind;

constexpr std::string_view type_remedy =
    "; convert it to float16, float32, float64, int32 or int64 with astype()";

/// What numpy.dtype takes for a type on 64-bit Linux, apart from `type_code` and `to_string`.
struct Aliases {
  DType dtype;
  std::string_view letters;  ///< The control characters are NumPy's numbers for its types.
  std::array<std::string_view, 6> names;
};

constexpr std::array<Aliases, 5> aliases{{
    {DType::float16, "e\x17", {"half"}},
    {DType::float32, "f\x0b", {"single"}},
    {DType::float64, "d\x0c", {"double", "float", "float_"}},
    {DType::int32, "i\x05", {"intc"}},
    {DType::int64, "lqnp\x07\x09", {"int", "int_", "int0", "intp", "long", "longlong"}},
}};

std::optional<DType> find_type(std::string_view word) {
  for (const auto& [dtype, letters, names] : aliases) {
    // The size in a code such as "f8" may have spaces, a plus and zeros before it.
    const std::size_t size_at = std::min(word.find_first_not_of(" \t\n\v\f\r+0", 1), word.size());
    if (word.size() == 1 ? letters.find(word) != std::string_view::npos
                         : word == to_string(dtype) || std::ranges::count(names, word) != 0 ||
                               support::concat(word[0], word.substr(size_at)) == type_code(dtype)) {
      return dtype;
    }
  }
  return std::nullopt;
}

/// Reads a string such as "<f8", "d" or "float64".
void read_type_string(std::string_view description, Header& header) {
  // The byte order comes first, perhaps beside a count or a shape of one element, as in "(1,)f8".
  const std::string_view prefix = description.substr(0, description.find_first_not_of("<>=|(1, )"));
  std::string_view word = description.substr(prefix.size());
  word = word.substr(0, word.find_last_not_of(' ') + 1);
  const bool usable = !word.empty() && prefix.find("11") == std::string_view::npos;
  const auto dtype = usable ? find_type(word) : std::nullopt;
  if (!dtype) {
    refuse("its element type \"", support::printable(description.substr(0, 32)),
           "\" is not supported", type_remedy);
  }
  header.dtype = *dtype;
  header.swapped = prefix.find(native_order == '<' ? '>' : '<') != std::string_view::npos;
}

/// Whether the shape in a description such as ('<f8', ()) leaves the type as it is.
bool is_one_element(const Literal& shape) {
  const auto is_one = [](const Literal& length) {
    return length.kind == Kind::integer && length.number == 1;
  };
  return is_one(shape) || ((shape.kind == Kind::tuple || shape.kind == Kind::list) &&
                           std::ranges::all_of(shape.items, is_one));
}

void read_type(const Literal& description, Header& header) {
  if (description.kind == Kind::string) {
    read_type_string(description.text, header);
  } else if (description.kind == Kind::tuple && description.items.size() == 2 &&
             is_one_element(description.items.back())) {
    read_type(description.items.front(), header);
  } else if (description.items.empty()) {
    refuse("its header is damaged: descr names no type");
  } else {
    refuse("it holds a structured array", type_remedy);
  }
}

Shape read_shape(const Literal& shape) {
  if (shape.kind != Kind::tuple ||
      std::ranges::count(shape.items, Kind::integer, &Literal::kind) != std::ssize(shape.items)) {
    refuse("its header is damaged: shape is not a tuple of whole numbers");
  }
  Shape lengths;
  std::ranges::transform(shape.items, std::back_inserter(lengths), &Literal::number);
  return lengths;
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
  const Literal dictionary = LiteralParser::parse(text);
  if (dictionary.kind != Kind::dictionary) {
    refuse("its header is damaged: it is not a dictionary");
  }
  std::map<std::string_view, const Literal*> values;
  for (std::size_t index = 0; index < dictionary.items.size(); index += 2) {
    const std::string& key = dictionary.items[index].text;
    if (key != "descr" && key != "fortran_order" && key != "shape") {
      refuse("its header has the unknown key \"", support::printable(key.substr(0, 32)), '"');
    }
    values[key] = &dictionary.items[index + 1];
  }
  if (values.size() != 3) {
    refuse("its header lacks descr, fortran_order or shape");
  }
  const Literal& order = *values.at("fortran_order");
  if (order.kind != Kind::boolean) {
    refuse("its header is damaged: fortran_order is neither True nor False");
  }
  Header header{.fortran_order = order.number != 0, .shape = read_shape(*values.at("shape"))};
  read_type(*values.at("descr"), header);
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

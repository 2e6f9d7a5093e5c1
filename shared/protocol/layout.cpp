#include "shared/protocol/layout.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>

namespace baton::detail {

void TensorRecord::store(const TensorInfo& tensor) {
  dtype = static_cast<std::uint8_t>(tensor.dtype());
  rank = static_cast<std::uint8_t>(tensor.shape().size());
  std::ranges::copy(tensor.strides(), std::ranges::copy(tensor.shape(), extents.begin()).out);
  described = 1;
}

TensorInfo TensorRecord::load(std::size_t capacity) const {
  if (described == 0) {
    return {DType::uint8, {static_cast<std::int64_t>(capacity)}};
  }
  const std::size_t axes = rank;
  if (axes <= limits::rank) {
    const std::span all{extents};
    const TensorInfo tensor{static_cast<DType>(dtype), all.first(axes), all.subspan(axes, axes)};
    if (tensor.bytes() <= capacity) {
      return tensor;
    }
  }
  fail(ErrorCode::incompatible, "a tensor description in the segment is damaged");
}

void SharedName::store(const Name& name) { std::ranges::copy(name, characters.begin()); }

std::string SharedName::load() const {
  Name name{};
  std::ranges::copy(characters, name.begin());
  return load_text(name);
}

void store_text(std::span<char> field, std::string_view text) {
  std::size_t length = std::min(text.size(), field.size());
  const auto continues_character = [&] { return (text[length] & 0xc0) == 0x80; };
  while (length > 0 && length < text.size() && continues_character()) {
    --length;
  }
  text.copy(field.data(), length);
  if (length < field.size()) {
    field[length] = '\0';
  }
}

std::string load_text(std::span<const char> field) {
  return {field.begin(), std::ranges::find(field, '\0')};
}

}  // namespace baton::detail

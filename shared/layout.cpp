#include "shared/layout.hpp"

#include <algorithm>

#include "shared/fail.hpp"

namespace baton::detail {

namespace {

void require_between(std::string_view what, std::size_t value, std::size_t least,
                     std::size_t most) {
  if (value < least || value > most) {
    fail(ErrorCode::invalid_argument, what, " must be from ", least, " to ", most, ", not ", value);
  }
}

template <class T>
std::span<T> array_at(void* base, std::size_t offset, std::size_t count) {
  return {reinterpret_cast<T*>(static_cast<std::byte*>(base) + offset), count};
}

}  // namespace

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

Geometry::Geometry(std::size_t slot_count, std::size_t bytes_per_slot, std::size_t seat_count,
                   std::size_t constant_count, std::size_t bytes_of_constants)
    : slots{slot_count},
      slot_bytes{bytes_per_slot},
      seats{seat_count},
      constants{constant_count},
      constant_bytes{bytes_of_constants} {
  require_between("slots", slots, 1, limits::slots);
  require_between("slot_bytes", slot_bytes, 1, limits::pool_bytes);
  require_between("max_consumers", seats - 1, 1, limits::consumers);
  require_between("the number of constants", constants, 0, limits::constants);
  require_between("the constants' size in bytes", constant_bytes, 0, limits::pool_bytes);
  slot_stride = round_up(slot_bytes, slot_alignment);
  pool_bytes = slots * slot_stride + constant_bytes;
  require_between("the pool's size in bytes", pool_bytes, 1, limits::pool_bytes);

  // Whole cache lines, so that two lanes never share one.
  hint_words = round_up(slots, 512) / 64;
  std::size_t end = sizeof(Header);
  const auto place = [&end](std::size_t bytes) {
    const std::size_t start = round_up(end, 128);
    end = start + bytes;
    return start;
  };
  seats_at = place(seats * sizeof(SeatRecord));
  constants_at = place(constants * sizeof(ConstantRecord));
  lanes_at = place(lane_count * sizeof(Lane));
  hints_at = place(lane_count * hint_words * sizeof(Counter));
  words_at = place(slots * sizeof(Counter));
  marks_at = place(slots * sizeof(SlotMarks));
  records_at = place(slots * sizeof(SlotRecord));
  constexpr std::size_t largest_page = 65'536;
  control_bytes = round_up(end, largest_page);
}

Geometry::Geometry(const Charter& charter)
    : Geometry{charter.slots, charter.slot_bytes, charter.seats, charter.constants,
               charter.constant_bytes} {}

Layout::Layout(void* base, const Geometry& shape)
    : geometry{shape},
      header{*static_cast<Header*>(base)},
      seats{array_at<SeatRecord>(base, shape.seats_at, shape.seats)},
      constants{array_at<ConstantRecord>(base, shape.constants_at, shape.constants)},
      lanes{array_at<Lane>(base, shape.lanes_at, lane_count)},
      hints{array_at<Counter>(base, shape.hints_at, lane_count * shape.hint_words)},
      words{array_at<Counter>(base, shape.words_at, shape.slots)},
      marks{array_at<SlotMarks>(base, shape.marks_at, shape.slots)},
      records{array_at<SlotRecord>(base, shape.records_at, shape.slots)} {}

}  // namespace baton::detail

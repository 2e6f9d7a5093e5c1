#include "shared/protocol/extents.hpp"

#include <baton/support/fail.hpp>

namespace baton::detail {

namespace {

constexpr auto release = std::memory_order_release;

bool is_empty(const Counter& field) { return field.load(std::memory_order_relaxed) == 0; }

}  // namespace

void Extents::require_room_to_replace(Part part) const {
  if (has(part) && std::ranges::none_of(fields_.replaced, is_empty)) {
    fail(ErrorCode::misuse, "a slot's memory can be replaced ", fields_.replaced.size(),
         " times while the earlier memory may be in use; ask for the final size sooner");
  }
}

void Extents::install(Part part, std::size_t bytes) const {
  SlotExtents::Extent& extent = fields_.parts[static_cast<std::size_t>(part)];
  if (part <= Part::host_data && has(part)) {
    if (auto* room = std::ranges::find_if(fields_.replaced, is_empty);
        room != fields_.replaced.end()) {
      set_flags(replaced_bit, 0);
      room->store(extent.place.load(), release);
    }
  }
  const std::uint64_t place = fields_.staged.load(std::memory_order_relaxed);
  extent.bytes.store(bytes, std::memory_order_relaxed);
  extent.place.store(place, release);
  place != 0 ? set_flags(bit_of(part), 0) : set_flags(0, bit_of(part));
  unstage();
}

void Extents::drop_replaced() const {
  for (Counter& field : fields_.replaced) {
    field.store(0, release);
  }
  set_flags(0, replaced_bit);
}

void Extents::clear() const {
  if (has_replaced()) {
    drop_replaced();
  }
  unstage();
  // All of them, as the last holder may have died between a field and its flag. They are read
  // first, as a write would take their cache line from other cores.
  for (SlotExtents::Extent& extent : fields_.parts) {
    if (!is_empty(extent.place)) {
      extent.place.store(0, release);
    }
  }
  flags_.store(0, release);
}

}  // namespace baton::detail

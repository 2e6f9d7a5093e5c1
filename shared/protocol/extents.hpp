// Which pieces of chunks a slot names.
//
// A piece is in use for as long as a slot names it, unless that slot is free and its fence has
// passed. Only a slot's holder changes the names, while carvers and the monitor read them at any
// time. A piece moves from `staged` to a part and on to `replaced`, and is written to its new field
// before it leaves the old. A reader that goes in that same order therefore never misses it.
#pragma once

#include "shared/protocol/geometry.hpp"

namespace baton::detail {

/// The pieces that one slot names. A slot of the pool that has none costs one byte to ask.
class Extents {
 public:
  struct Piece {
    Place place;
    std::size_t bytes;
  };

  Extents(const Layout& layout, std::uint32_t slot)
      : flags_{layout.marks[slot].extents}, fields_{layout.extents[slot]} {}

  /// Whether the slot may name anything.
  [[nodiscard]] bool any() const { return flags_.load() != 0; }
  [[nodiscard]] bool has(Part part) const {
    return (flags_.load(std::memory_order_relaxed) & bit_of(part)) != 0;
  }
  /// The piece of a part that the slot has.
  [[nodiscard]] Piece piece(Part part) const {
    const SlotExtents::Extent& extent = fields_.parts[static_cast<std::size_t>(part)];
    return {Place::unpack(extent.place.load(std::memory_order_relaxed)),
            extent.bytes.load(std::memory_order_relaxed)};
  }

  /// Whether the slot's data has this piece, and it names no other.
  [[nodiscard]] bool has_only_data(const Piece& wanted) const {
    const SlotExtents::Extent& data = fields_.parts[static_cast<std::size_t>(Part::data)];
    return has_only_data() && data.place.load(std::memory_order_relaxed) == wanted.place.pack() &&
           data.bytes.load(std::memory_order_relaxed) == wanted.bytes;
  }
  [[nodiscard]] bool has_only_data() const {
    return flags_.load(std::memory_order_relaxed) == (touched_bit | bit_of(Part::data));
  }

  /// Calls `visit(packed place)` for each piece that the slot names.
  template <class Visit>
  void for_each_place(Visit visit) const {
    const auto visit_field = [&](const Counter& field) {
      if (const std::uint64_t place = field.load(); place != 0) {
        visit(place);
      }
    };
    if (!any()) {
      return;
    }
    visit_field(fields_.staged);
    for (const SlotExtents::Extent& extent : fields_.parts) {
      visit_field(extent.place);
    }
    if (has_replaced()) {
      std::ranges::for_each(fields_.replaced, visit_field);
    }
  }
  /// Calls `visit(part)` for each part that lies in a chunk.
  template <class Visit>
  void for_each_part(Visit visit) const {
    for (unsigned rest = flags_.load(std::memory_order_relaxed) & part_bits; rest != 0;
         rest &= rest - 1) {
      visit(static_cast<Part>(std::countr_zero(rest)));
    }
  }
  [[nodiscard]] bool has_replaced() const { return (flags_.load() & replaced_bit) != 0; }

  /// Starts to load the names. In a batch, their cache misses then overlap.
  void prefetch() const { __builtin_prefetch(&fields_); }

  // The rest is for the slot's holder.

  /// Makes readers look at the slot. Call it before writing its request for memory.
  void touch() const { set_flags(touched_bit, 0); }
  /// Names a piece that has just been carved.
  void stage(Place place) const {
    touch();
    fields_.staged.store(place.pack(), std::memory_order_release);
  }
  [[nodiscard]] Place staged() const { return Place::unpack(fields_.staged.load()); }
  void unstage() const { fields_.staged.store(0, std::memory_order_release); }
  /// Throws `misuse` if the part has a piece, and there is no room to name that as replaced.
  void require_room_to_replace(Part part) const;
  /// Makes the staged piece the part's, or with none staged leaves the part without. The earlier
  /// piece of `data` or `host_data` stays named as replaced.
  void install(Part part, std::size_t bytes) const;
  /// Stops naming the replaced pieces. No kernel or view may still use them.
  void drop_replaced() const;
  /// Stops naming anything, for a slot that has just been acquired.
  void clear() const;

 private:
  static constexpr unsigned part_bits = 0x1f;
  static constexpr unsigned replaced_bit = 0x40;
  static constexpr unsigned touched_bit = 0x80;

  static constexpr unsigned bit_of(Part part) { return 1U << static_cast<unsigned>(part); }
  void set_flags(unsigned on, unsigned off) const {
    flags_.store(static_cast<std::uint8_t>((flags_.load(std::memory_order_relaxed) | on) & ~off),
                 std::memory_order_release);
  }

  std::atomic<std::uint8_t>& flags_;
  SlotExtents& fields_;
};

}  // namespace baton::detail

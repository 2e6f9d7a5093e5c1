#pragma once

#include <span>

#include "shared/protocol/layout.hpp"

namespace baton::detail {

/// The unit in which cuda-vmm allocates, and protects.
inline constexpr std::size_t gpu_page = std::size_t{2} << 20;

/// The sizes that follow from a channel's rules.
struct Geometry {
  /// Throws `invalid_argument` if a rule is past its limit.
  explicit Geometry(const Rules& given);

  Rules rules;
  std::size_t slot_stride = 0;
  std::size_t constants_offset = 0;  ///< On pages of their own, where those can be read-only.
  std::size_t pool_bytes = 0;
  std::size_t seats = 0;
  std::size_t collectors = 0;     ///< Seats that have lanes for their results.
  std::size_t subscriptions = 0;  ///< Each has a lane, and its own words and tickets.
  std::size_t lanes = 0;
  std::size_t hint_words = 0;  ///< In each lane.
  std::size_t control_bytes = 0;

  [[nodiscard]] Backend backend() const { return static_cast<Backend>(rules.backend); }
  /// A host channel's pool follows its control bytes, in the same file.
  [[nodiscard]] std::size_t file_bytes() const {
    return control_bytes + (backend() == Backend::host ? pool_bytes : 0);
  }
};

/// What follows the header, in order.
struct Parts {
  std::span<SeatRecord> seats;
  std::span<SubscriptionRecord> subscriptions;
  std::span<ConstantRecord> constants;
  std::span<Lane> lanes;
  std::span<Counter> hints;
  std::span<Counter> words;
  std::span<Counter> tickets;
  std::span<SlotMarks> marks;
  std::span<std::atomic<std::uint16_t>> keeps;  ///< By seat, then by slot: see keeps.hpp.
  std::span<SlotRecord> records;
  std::span<std::byte> notes;  ///< For each slot, its user bytes and then its reply.
  std::span<std::byte> descriptions;
};

/// A mapped segment.
struct Layout : Parts {
  Layout(void* base, const Geometry& sizes);

  Geometry geometry;
  Header& header;

  [[nodiscard]] const Rules& rules() const { return geometry.rules; }
  /// Whether each producer's jobs reach the consumers in order, lost ones included.
  [[nodiscard]] bool delivers_in_order() const {
    return rules().ordered != 0 && rules().results == 0;
  }
  [[nodiscard]] std::uint32_t slots() const { return static_cast<std::uint32_t>(marks.size()); }
  [[nodiscard]] std::size_t seats_used() const {
    return std::min<std::size_t>(header.seats_used.load(), seats.size());
  }
  /// The slots of the item that starts at `head`.
  [[nodiscard]] std::uint32_t span_of(std::uint32_t head) const {
    return std::min(marks[head].tails.load(std::memory_order_relaxed) + 1U, slots() - head);
  }
  /// The seat whose lanes take this job's result. Without results, any producer empties seat 0's.
  [[nodiscard]] std::uint8_t collector_of(std::uint32_t slot) const {
    const std::uint8_t origin = marks[slot].origin.load(std::memory_order_relaxed);
    return origin < geometry.collectors ? origin : owner_seat;
  }
};

}  // namespace baton::detail

// The size of each part of a segment, and where the parts lie once it is mapped.
#pragma once

#include <span>

#include "shared/protocol/layout.hpp"

namespace baton::detail {

/// The unit in which cuda-vmm allocates, and protects.
inline constexpr std::size_t gpu_page = std::size_t{2} << 20;

/// The sizes that follow from a channel's config.
struct Geometry {
  /// Throws `invalid_argument` if a setting is past its limit.
  explicit Geometry(const ChannelConfig& given);

  ChannelConfig config;
  std::size_t slot_stride = 0;
  std::size_t constants_offset = 0;  ///< On pages of their own, where those can be read-only.
  std::size_t pool_bytes = 0;
  std::size_t peers = 0;
  std::size_t collectors = 0;     ///< How many peer indices have lanes for their results.
  std::size_t subscriptions = 0;  ///< Each has a lane, and its own words and tickets.
  std::size_t lanes = 0;
  std::size_t hint_words = 0;  ///< In each lane.
  std::size_t control_bytes = 0;

  [[nodiscard]] Backend backend() const { return static_cast<Backend>(config.backend); }
  /// A host channel's pool follows its control bytes, in the same file.
  [[nodiscard]] std::size_t file_bytes() const {
    return control_bytes + (backend() == Backend::host ? pool_bytes : 0);
  }
};

/// The arrays that follow the header in a segment, in order.
struct Parts {
  std::span<PeerRecord> peers;
  std::span<SubscriptionRecord> subscriptions;
  std::span<ConstantRecord> constants;
  std::span<Lane> lanes;
  std::span<Counter> hints;
  std::span<Counter> words;
  std::span<Counter> tickets;
  std::span<SlotMarks> marks;
  std::span<std::atomic<std::uint16_t>> keeps;  ///< By peer, then by slot: see keeps.hpp.
  std::span<SlotRecord> records;
  std::span<std::byte> notes;  ///< For each slot, its user bytes and then its reply.
  std::span<std::byte> descriptions;
};

/// Typed access to the header and the parts of a mapped segment.
struct Layout : Parts {
  Layout(void* base, const Geometry& sizes);

  Geometry geometry;
  Header& header;

  [[nodiscard]] const ChannelConfig& config() const { return geometry.config; }
  /// Whether each producer's jobs reach the consumers in order, lost ones included.
  [[nodiscard]] bool delivers_in_order() const {
    return config().ordered != 0 && config().results == 0;
  }
  [[nodiscard]] std::uint32_t slots() const { return static_cast<std::uint32_t>(marks.size()); }
  [[nodiscard]] std::size_t peers_used() const {
    return std::min<std::size_t>(header.peers_used.load(), peers.size());
  }
  /// The slots of the item that starts at `head`.
  [[nodiscard]] std::uint32_t span_of(std::uint32_t head) const {
    return std::min(marks[head].tails.load(std::memory_order_relaxed) + 1U, slots() - head);
  }
  /// The peer index whose lanes take this job's result. A channel without results uses only peer
  /// 0's lanes, which any producer may empty.
  [[nodiscard]] std::uint8_t collector_of(std::uint32_t slot) const {
    const std::uint8_t origin = marks[slot].origin.load(std::memory_order_relaxed);
    return origin < geometry.collectors ? origin : owner_index;
  }
};

}  // namespace baton::detail

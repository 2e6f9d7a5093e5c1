// The size of each part of a segment, and where the parts lie once it is mapped.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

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
  std::size_t note_bytes = 0;  ///< In each slot, for its user bytes and its reply.
  std::size_t hint_words = 0;  ///< In each lane.
  std::size_t control_bytes = 0;

  [[nodiscard]] Backend backend() const { return static_cast<Backend>(config.backend); }
  [[nodiscard]] bool has_pool() const { return config.slot_bytes != 0; }
  /// The slots that are in use at first. Without a pool the rest follow when they are needed.
  [[nodiscard]] std::size_t first_slots() const {
    return has_pool() ? config.slots : std::min<std::size_t>(config.slots, 1024);
  }
  [[nodiscard]] Side side_of(Part part) const {
    return part == Part::data || backend() == Backend::host ? Side::main : Side::host;
  }
  [[nodiscard]] bool is_on_gpu(Side side) const {
    return side == Side::main && backend() != Backend::host;
  }
  /// What the sizes of that side's chunks are multiples of.
  [[nodiscard]] std::size_t chunk_unit(Side side) const {
    return is_on_gpu(side) ? gpu_page : ChunkWord::unit;
  }
  [[nodiscard]] std::size_t max_bytes(Side side) const {
    return config.max_bytes[static_cast<std::size_t>(side)];
  }
  /// The lanes that this many peers and subscriptions use. They come first.
  [[nodiscard]] std::size_t lanes_for(std::size_t peer_count,
                                      std::size_t subscription_count) const {
    return static_cast<std::size_t>(SlotState::queued) + config.stages +
           2 * std::clamp<std::size_t>(peer_count, 1, collectors) + subscription_count;
  }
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
  std::span<SlotReaders> readers;
  std::span<SlotExtents> extents;
  std::span<ChunkTable> chunk_table;  ///< Just one.
  std::span<SlotRecord> records;
  std::span<std::byte> notes;  ///< For each slot, its user bytes and then its reply.
  std::span<std::byte> descriptions;
};

/// How much of a segment's tables is in use.
struct TableSizes {
  std::size_t peers;
  std::size_t slots;
  std::size_t subscriptions;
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
  /// The slots that are in use. No other slot's entries may be touched.
  [[nodiscard]] std::uint32_t slots() const {
    return std::min(header.slots_used.load(), most_slots());
  }
  [[nodiscard]] std::uint32_t most_slots() const {
    return static_cast<std::uint32_t>(marks.size());
  }
  [[nodiscard]] std::size_t peers_used() const {
    return std::clamp<std::size_t>(header.peers_used.load(), 1, peers.size());
  }
  [[nodiscard]] std::size_t subscriptions_used() const {
    return std::min<std::size_t>(header.subscriptions_used.load(), subscriptions.size());
  }
  [[nodiscard]] std::size_t chunks_used() const {
    return std::min<std::size_t>(header.chunks_used.load(), most_chunks);
  }
  [[nodiscard]] TableSizes sizes_used() const {
    return {peers_used(), slots(), subscriptions_used()};
  }
  /// The parts of the mapping that tables of these sizes lie in.
  [[nodiscard]] std::vector<std::span<const std::byte>> ranges_for(const TableSizes& sizes) const;
  /// The peer index whose lanes take this job's result. A channel without results uses only peer
  /// 0's lanes, which any producer may empty.
  [[nodiscard]] PeerIndex collector_of(std::uint32_t slot) const {
    const PeerIndex origin = marks[slot].origin.load(std::memory_order_relaxed);
    return origin < geometry.collectors ? origin : owner_index;
  }
};

}  // namespace baton::detail

#pragma once

#include <baton/options.hpp>
#include <memory>

#include "shared/os/segment_file.hpp"
#include "shared/protocol/geometry.hpp"

namespace baton::detail {

/// A mapped segment whose ChannelInfo has been validated. It keeps a private copy of the sizes, so
/// that damage to shared memory cannot change the bounds.
class Segment {
 public:
  /// A new, unnamed segment with all its slots free.
  static std::shared_ptr<Segment> create(std::string_view name, const Geometry& geometry);
  /// Throws `incompatible` if the file is of another version or is no segment at all.
  static std::shared_ptr<Segment> adopt(SegmentFile file);

  Segment(SegmentFile file, const Geometry& geometry);

  [[nodiscard]] const std::string& name() const { return file_.name(); }
  [[nodiscard]] const SegmentFile& file() const { return file_; }
  [[nodiscard]] const Layout& layout() const { return layout_; }
  [[nodiscard]] Header& header() const { return layout_.header; }
  [[nodiscard]] Backend backend() const { return layout_.geometry.backend(); }
  [[nodiscard]] Dispatch dispatch() const {
    return static_cast<Dispatch>(layout_.config().dispatch);
  }
  /// Empty if peers attach without one.
  [[nodiscard]] std::string socket() const { return load_text(header().info.socket); }
  [[nodiscard]] bool owner_alive() const { return file_.is_locked(LockByte::owner); }

  /// Whether the owner lives, and has not closed the channel.
  [[nodiscard]] bool is_open() const {
    return header().phase.load() != Phase::closed && owner_alive();
  }

  /// Maps a host channel's pool anew. Null if that is empty.
  [[nodiscard]] std::shared_ptr<void> map_host_pool() const {
    const Geometry& sizes = layout_.geometry;
    return sizes.pool_bytes == 0 ? nullptr : file_.map(sizes.control_bytes, sizes.pool_bytes);
  }

  /// The memory that tables of these sizes take.
  [[nodiscard]] std::size_t bytes_for(const TableSizes& sizes) const;
  // Each of these brings the first `count` entries of a table into use, or throws `out_of_memory`.
  void use_peers(std::size_t count) const { grow(&TableSizes::peers, header().peers_used, count); }
  void use_slots(std::size_t count) const { grow(&TableSizes::slots, header().slots_used, count); }
  void use_subscriptions(std::size_t count) const {
    grow(&TableSizes::subscriptions, header().subscriptions_used, count);
  }
  /// Takes the slots from `count` on out of use, and gives back the pages of their records. The
  /// caller must hold them. Their words stay, so that a stale claim fails.
  void use_fewer_slots(std::size_t count) const;
  /// Gives back the pages of these slots of a pool on the host, which then read as zeros.
  void discard_pool_slots(std::size_t first, std::size_t count) const {
    const Geometry& sizes = layout_.geometry;
    file_.discard(sizes.control_bytes + first * sizes.slot_stride, count * sizes.slot_stride);
  }

 private:
  [[nodiscard]] std::size_t offset_of(std::span<const std::byte> range) const {
    return static_cast<std::size_t>(range.data() - static_cast<std::byte*>(mapping_.get()));
  }
  void allocate(const TableSizes& sizes) const;
  void grow(std::size_t TableSizes::* table, SmallCounter& used, std::size_t count) const;

  SegmentFile file_;
  std::shared_ptr<void> mapping_;
  Layout layout_;
};

}  // namespace baton::detail

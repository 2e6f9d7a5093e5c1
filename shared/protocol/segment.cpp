#include "shared/protocol/segment.hpp"

#include <baton/support/fail.hpp>

#include "shared/protocol/slot_states.hpp"
#include "shared/util/timing.hpp"

namespace baton::detail {

namespace {

[[noreturn]] void fail_damaged(const SegmentFile& file, std::string_view cause) {
  fail(ErrorCode::incompatible, segment_path(file.name()), " is not a usable Baton segment (",
       cause, "); remove it with `baton clean`, or choose another name");
}

Geometry read_geometry(const SegmentFile& file) {
  if (file.size() < sizeof(ChannelInfo)) {
    fail_damaged(file, "it is too short");
  }
  const ChannelInfo info = *static_cast<const ChannelInfo*>(file.map(0, sizeof(ChannelInfo)).get());
  if (info.magic != layout_magic) {
    fail_damaged(file, "it does not start with Baton's mark");
  }
  if (info.version != layout_version) {
    fail(ErrorCode::incompatible, "channel \"", file.name(), "\" has layout version ", info.version,
         ", but this Baton speaks version ", layout_version,
         "; use the same Baton release in every process, or `baton clean` if its owner is dead");
  }
  std::optional<Geometry> geometry;
  try {
    geometry.emplace(info.config);
  } catch (const Error& error) {
    fail_damaged(file, error.what());
  }
  if (file.size() < geometry->file_bytes()) {
    fail_damaged(file, "it is shorter than its header says");
  }
  return *geometry;
}

}  // namespace

std::shared_ptr<Segment> Segment::create(std::string_view name, const Geometry& geometry) {
  auto segment =
      std::make_shared<Segment>(SegmentFile::create(name, geometry.file_bytes()), geometry);
  const TableSizes sizes{1, geometry.first_slots(), 0};
  const std::size_t pool_bytes = geometry.file_bytes() - geometry.control_bytes;
  segment->file().require_room(segment->bytes_for(sizes) + pool_bytes);
  segment->allocate(sizes);
  segment->file().allocate(geometry.control_bytes, pool_bytes);
  ChannelInfo& info = segment->header().info;
  info.magic = layout_magic;
  info.version = layout_version;
  info.config = geometry.config;
  info.created_ns = to_nanoseconds(Clock::now());
  info.owner = this_process();
  segment->header().peers_used.store(1);
  segment->header().slots_used.store(static_cast<std::uint32_t>(sizes.slots));
  SlotStates{segment->layout()}.free_from(0);
  return segment;
}

std::shared_ptr<Segment> Segment::adopt(SegmentFile file) {
  const Geometry geometry = read_geometry(file);
  return std::make_shared<Segment>(std::move(file), geometry);
}

Segment::Segment(SegmentFile file, const Geometry& geometry)
    : file_{std::move(file)},
      mapping_{file_.map(0, geometry.control_bytes)},
      layout_{mapping_.get(), geometry} {}

std::size_t Segment::bytes_for(const TableSizes& sizes) const {
  std::size_t bytes = 0;
  for (const auto range : layout_.ranges_for(sizes)) {
    bytes += range.size();
  }
  return bytes;
}

void Segment::allocate(const TableSizes& sizes) const {
  for (const auto range : layout_.ranges_for(sizes)) {
    file_.allocate(offset_of(range), range.size());
  }
}

void Segment::use_fewer_slots(std::size_t count) const {
  if (header().slots_used.exchange(static_cast<std::uint32_t>(count)) == count) {
    return;
  }
  const auto discard = [&](auto part) {
    const auto rest = std::as_bytes(part.subspan(part.size() / layout_.most_slots() * count));
    file_.discard(offset_of(rest), rest.size());
  };
  discard(layout_.readers);
  discard(layout_.extents);
  discard(layout_.records);
  discard(layout_.notes);
  discard(layout_.descriptions);
}

void Segment::grow(std::size_t TableSizes::* table, SmallCounter& used, std::size_t count) const {
  TableSizes sizes = layout_.sizes_used();
  if (std::exchange(sizes.*table, count) < count) {
    allocate(sizes);
    raise_to(used, static_cast<std::uint32_t>(count));
    // Again, in case another process has just grown another table.
    allocate(layout_.sizes_used());
  }
}

}  // namespace baton::detail

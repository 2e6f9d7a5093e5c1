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
  ChannelInfo& info = segment->header().info;
  info.magic = layout_magic;
  info.version = layout_version;
  info.config = geometry.config;
  info.created_ns = to_nanoseconds(Clock::now());
  info.owner = this_process();
  SlotStates{segment->layout()}.free_all();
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

}  // namespace baton::detail

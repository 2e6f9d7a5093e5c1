#include "shared/protocol/segment.hpp"

#include <baton/status.hpp>
#include <filesystem>

#include "shared/os/fork.hpp"
#include "shared/os/socket_file.hpp"
#include "shared/protocol/slot_states.hpp"
#include "shared/util/clock.hpp"
#include "shared/util/fail.hpp"
#include "shared/util/step.hpp"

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

/// Removes what else a dead owner left.
void remove_files_of(const SegmentFile& file) {
  try {
    const auto dead = Segment::adopt({file.name(), file.reopen()});
    // Only the process that creates IPC events has such files.
    if (const ProcessId owner = dead->header().info.owner; is_visible(owner)) {
      remove_driver_files(owner.pid);
    }
    remove_socket_if_dead(dead->socket());
  } catch (const Error& error) {
    // A segment that cannot be read names no owner.
    if (error.code() != ErrorCode::incompatible) {
      throw;
    }
  }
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

void clear_name(std::string_view name) {
  remove_if_dead(name);
  if (const auto file = SegmentFile::open(name); file && file->is_locked(LockByte::owner)) {
    fail(ErrorCode::name_in_use, "channel \"", name,
         "\" is in use by a live owner; stop it (`baton status ", name,
         "` shows its pid), or choose another name");
  }
}

}  // namespace baton::detail

namespace baton {

std::vector<std::string> list_channels() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator{detail::segment_folder}) {
    const std::string file = entry.path().filename();
    if (file.starts_with(detail::segment_prefix)) {
      names.push_back(file.substr(detail::segment_prefix.size()));
    }
  }
  std::erase_if(names, [](const std::string& name) { return !detail::is_valid_name(name); });
  std::ranges::sort(names);
  return names;
}

bool remove_if_dead(std::string_view name) {
  using namespace detail;
  auto file = SegmentFile::open(name);
  // An owner locks its file before naming it, so a named file that is unlocked stays so.
  if (!file || file->is_locked(LockByte::owner)) {
    return false;
  }
  // Without this lock, a slow remover could unlink the segment of the next owner.
  const UninheritedDescriptor removal{[&] { return file->reopen(); }};
  if (!keep_trying([&] { return try_lock(removal.get(), LockByte::removal); })) {
    fail(ErrorCode::name_in_use, "another process began to remove the dead channel \"", name,
         "\" and is stuck; end it, or choose another name");
  }
  // First, as only the segment tells where they are.
  remove_files_of(*file);
  step("name.unlink");
  return file->unlink();
}

}  // namespace baton

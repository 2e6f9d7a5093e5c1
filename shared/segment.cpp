#include "shared/segment.hpp"

#include <baton/status.hpp>
#include <filesystem>
#include <thread>

#include "shared/board.hpp"
#include "shared/clock.hpp"
#include "shared/fail.hpp"
#include "shared/fork.hpp"
#include "shared/step.hpp"

namespace baton::detail {

namespace {

std::size_t file_bytes(const Geometry& geometry, Backend backend) {
  return geometry.control_bytes + (backend == Backend::host ? geometry.pool_bytes : 0);
}

[[noreturn]] void fail_damaged(const SegmentFile& file, std::string_view cause) {
  fail(ErrorCode::incompatible, segment_path(file.name()), " is not a usable Baton segment (",
       cause, "); remove it with `baton clean`, or choose another name");
}

Charter read_charter(const SegmentFile& file) {
  if (file.size() < sizeof(Charter)) {
    fail_damaged(file, "it is too short");
  }
  const Charter charter = *static_cast<const Charter*>(file.map(0, sizeof(Charter)).get());
  if (charter.magic != layout_magic) {
    fail_damaged(file, "it does not start with Baton's mark");
  }
  if (charter.version != layout_version) {
    fail(ErrorCode::incompatible, "channel \"", file.name(), "\" has layout version ",
         charter.version, ", but this Baton speaks version ", layout_version,
         "; use the same Baton release in every process, or `baton clean` if its owner is dead");
  }
  if (charter.backend > static_cast<std::uint32_t>(Backend::host) ||
      charter.dispatch > static_cast<std::uint32_t>(Dispatch::even)) {
    fail_damaged(file, "it names an unknown back end or dispatch");
  }
  std::size_t needed = 0;
  try {
    needed = file_bytes(Geometry{charter}, static_cast<Backend>(charter.backend));
  } catch (const Error& error) {
    fail_damaged(file, error.what());
  }
  if (file.size() < needed) {
    fail_damaged(file, "it is shorter than its header says");
  }
  return charter;
}

}  // namespace

std::shared_ptr<Segment> Segment::create(std::string_view name, const Geometry& geometry,
                                         Backend backend, Dispatch dispatch) {
  Charter charter{};
  charter.magic = layout_magic;
  charter.version = layout_version;
  charter.backend = static_cast<std::uint32_t>(backend);
  charter.dispatch = static_cast<std::uint32_t>(dispatch);
  charter.slots = static_cast<std::uint32_t>(geometry.slots);
  charter.seats = static_cast<std::uint32_t>(geometry.seats);
  charter.constants = static_cast<std::uint32_t>(geometry.constants);
  charter.slot_bytes = geometry.slot_bytes;
  charter.constant_bytes = geometry.constant_bytes;
  charter.created_ns = to_nanoseconds(Clock::now());
  charter.owner = this_process();
  auto segment =
      std::make_shared<Segment>(SegmentFile::create(name, file_bytes(geometry, backend)), charter);
  segment->header().charter = charter;
  Board{segment->layout()}.free_all();
  return segment;
}

std::shared_ptr<Segment> Segment::adopt(SegmentFile file) {
  const Charter charter = read_charter(file);
  return std::make_shared<Segment>(std::move(file), charter);
}

Segment::Segment(SegmentFile file, const Charter& charter)
    : file_{std::move(file)},
      backend_{static_cast<Backend>(charter.backend)},
      dispatch_{static_cast<Dispatch>(charter.dispatch)},
      mapping_{file_.map(0, Geometry{charter}.control_bytes)},
      layout_{mapping_.get(), Geometry{charter}} {}

void Segment::remove_dead_peers_files() const {
  if (backend_ == Backend::cuda_ipc) {
    for (const SeatRecord& seat : layout_.seats) {
      if (is_visible(seat.process)) {
        remove_driver_files(seat.process.pid);
      }
    }
  }
}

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
  const Instant deadline = deadline_after(std::chrono::seconds{2});
  while (!try_lock(removal.get(), LockByte::removal)) {
    if (Clock::now() > deadline) {
      fail(ErrorCode::name_in_use, "another process began to remove the dead channel \"", name,
           "\" and is stuck; end it, or choose another name");
    }
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
  }
  step("name.unlink");
  if (!file->unlink()) {
    return false;
  }
  try {
    Segment::adopt(std::move(*file))->remove_dead_peers_files();
  } catch (const Error& error) {
    // A segment that cannot be read names no peers.
    if (error.code() != ErrorCode::incompatible) {
      throw;
    }
  }
  return true;
}

}  // namespace baton

// Lists the channels in /dev/shm, and removes what dead owners left there.
#include <baton/admin.hpp>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <filesystem>
#include <random>

#include "shared/os/socket_file.hpp"
#include "shared/protocol/segment.hpp"
#include "shared/util/step.hpp"

namespace baton {

using namespace detail;

namespace {

/// Removes the other files that a dead owner left, beside its segment.
void remove_files_of(const SegmentFile& file) {
  try {
    const auto dead = Segment::adopt({file.name(), file.reopen()});
    // Only the process that creates IPC events has such files.
    if (const ProcessId owner = dead->header().info.owner; is_visible(owner)) {
      remove_driver_files(owner.pid);
    }
    remove_socket_if_dead(dead->socket());
    remove_socket_if_dead(default_socket_path(file.name()));
  } catch (const Error& error) {
    // A segment that cannot be read names no owner.
    if (error.code() != ErrorCode::incompatible) {
      throw;
    }
  }
}

}  // namespace

std::vector<std::string> list_channels() {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator{segment_folder}) {
    const std::string file = entry.path().filename();
    // A channel whose segment has lost its name is found by its socket.
    for (const std::string_view prefix : {segment_prefix, socket_prefix}) {
      if (file.starts_with(prefix)) {
        names.push_back(file.substr(prefix.size()));
      }
    }
  }
  std::erase_if(names, [](const std::string& name) { return !is_valid_name(name); });
  std::ranges::sort(names);
  names.erase(std::ranges::unique(names).begin(), names.end());
  return names;
}

bool remove_if_dead(std::string_view name) {
  auto file = SegmentFile::open(name);
  if (!file) {
    remove_socket_if_dead(default_socket_path(name));
  }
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
  // Remove these before the segment, which alone tells where they are.
  remove_files_of(*file);
  step("name.unlink");
  return file->unlink();
}

void require_free_name(std::string_view name) {
  remove_if_dead(name);
  if (const auto file = SegmentFile::open(name);
      file ? file->is_locked(LockByte::owner) : bool{connect_socket(default_socket_path(name))}) {
    fail(ErrorCode::name_in_use, "channel \"", name,
         "\" is in use by a live owner; stop it (`baton status ", name,
         "` shows its pid), or choose another name");
  }
}

void remove_abandoned_files() {
  remove_abandoned_segments();
  remove_abandoned_driver_files();
}

std::uint64_t mark_new_channels() {
  std::random_device random;
  const auto mark = std::uniform_int_distribution<std::uint64_t>{1}(random);
  setenv(launch_variable, std::to_string(mark).c_str(), 1);
  return mark;
}

void remove_dead_channels(std::uint64_t mark) {
  for (const std::string& name : list_channels()) {
    try {
      if (const auto file = SegmentFile::open(name); file && file->launch_id() == mark) {
        remove_if_dead(name);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): one that we cannot read is not ours
    }
  }
}

}  // namespace baton

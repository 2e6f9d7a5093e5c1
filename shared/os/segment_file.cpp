#include "shared/os/segment_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <baton/limits.hpp>
#include <baton/support/draft_file.hpp>
#include <baton/support/fail.hpp>
#include <boost/interprocess/mapped_region.hpp>
#include <boost/interprocess/shared_memory_object.hpp>
#include <cstdlib>
#include <limits>

#include "shared/os/host_memory.hpp"

namespace baton::detail {

namespace {

namespace ipc = boost::interprocess;

/// Lets Boost map a descriptor. A peer of another user is sent one, as it may not open the file.
struct Mappable {
  int fd;

  [[nodiscard]] ipc::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

struct flock lock_request(short type, LockByte byte) {
  struct flock request{};
  request.l_type = type;
  request.l_whence = SEEK_SET;
  request.l_start = static_cast<long>(byte);
  request.l_len = 1;
  return request;
}

struct stat stat_of(const Descriptor& file) {
  struct stat info{};
  if (fstat(file.get(), &info) != 0) {
    fail_errno("cannot examine a segment");
  }
  return info;
}

[[noreturn]] void fail_full(std::string_view name, std::size_t bytes) {
  fail(ErrorCode::out_of_memory, "channel \"", name, "\" needs ", readable_bytes(bytes), " in ",
       segment_folder, ", but only ", readable_bytes(available_shared_memory()),
       " is free; use fewer or smaller slots, run `baton clean`, or enlarge ", segment_folder,
       " (in Docker, --shm-size)");
}

}  // namespace

bool is_valid_name(std::string_view name) {
  constexpr std::string_view allowed =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_.-";
  return !name.empty() && name.size() <= limits::name_length && name[0] != '.' && name[0] != '-' &&
         name.find_first_not_of(allowed) == std::string_view::npos;
}

std::string segment_path(std::string_view name) {
  return concat(segment_folder, '/', segment_prefix, name);
}

std::string default_socket_path(std::string_view name) {
  return concat(segment_folder, '/', socket_prefix, name);
}

bool try_lock(int fd, LockByte byte) {
  auto request = lock_request(F_WRLCK, byte);
  if (fcntl(fd, F_OFD_SETLK, &request) == 0) {
    return true;
  }
  if (errno != EAGAIN && errno != EACCES) {
    fail_errno("cannot lock a segment");
  }
  return false;
}

bool lock_shared(int fd, LockByte byte) {
  auto request = lock_request(F_RDLCK, byte);
  return fcntl(fd, F_OFD_SETLK, &request) == 0;
}

bool is_locked(int fd, LockByte byte) {
  auto request = lock_request(F_WRLCK, byte);
  if (fcntl(fd, F_OFD_GETLK, &request) != 0) {
    fail_errno("cannot test a lock");
  }
  return request.l_type != F_UNLCK;
}

void unlock(int fd, LockByte byte) {
  auto request = lock_request(F_UNLCK, byte);
  fcntl(fd, F_OFD_SETLK, &request);
}

SegmentFile SegmentFile::create(std::string_view name, std::size_t bytes) {
  require_valid_name(name);
  constexpr mode_t private_mode = 0600;
  auto draft = std::make_shared<DraftFile>(segment_folder, private_mode);
  Descriptor file{draft->file() ? fcntl(draft->file().get(), F_DUPFD_CLOEXEC, 0) : -1};
  if (!file || fchmod(file.get(), private_mode) != 0) {
    fail_errno("cannot create a segment in ", segment_folder);
  }
  const char* const given = std::getenv(launch_variable);
  const std::uint64_t launch = given == nullptr ? 0 : std::strtoull(given, nullptr, 10);
  if (pwrite(file.get(), &launch, sizeof(launch), static_cast<off_t>(bytes)) < 0) {
    errno == ENOSPC ? fail_full(name, sizeof(launch))
                    : fail_errno("cannot write a segment in ", segment_folder);
  }
  SegmentFile segment{name, std::move(file)};
  segment.draft_ = std::move(draft);
  return segment;
}

void SegmentFile::require_room(std::size_t bytes) const {
  if (bytes > available_shared_memory()) {
    fail_full(name_, bytes);
  }
}

void SegmentFile::allocate(std::size_t offset, std::size_t bytes) const {
  while (bytes != 0 &&
         fallocate(file_.get(), 0, static_cast<off_t>(offset), static_cast<off_t>(bytes)) != 0) {
    if (errno == ENOSPC || errno == ENOMEM) {
      fail_full(name_, bytes);
    }
    if (errno != EINTR) {
      fail_errno("cannot allocate ", readable_bytes(bytes), " in ", segment_folder);
    }
  }
}

void SegmentFile::discard(std::size_t offset, std::size_t bytes) const {
  fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
            static_cast<off_t>(bytes));
}

std::optional<SegmentFile> SegmentFile::open(std::string_view name) {
  require_valid_name(name);
  try {
    const ipc::shared_memory_object object{ipc::open_only, concat(segment_prefix, name).c_str(),
                                           ipc::read_write};
    Descriptor file{fcntl(object.get_mapping_handle().handle, F_DUPFD_CLOEXEC, 0)};
    if (!file) {
      fail_errno("cannot open ", segment_path(name));
    }
    return SegmentFile{name, std::move(file)};
  } catch (const ipc::interprocess_exception& error) {
    if (error.get_native_error() == ENOENT) {
      return std::nullopt;
    }
    if (error.get_native_error() == EACCES) {
      fail(ErrorCode::incompatible, "channel \"", name,
           "\" belongs to another user; run as that user, name its socket, or choose another name");
    }
    fail(ErrorCode::system, "cannot open ", segment_path(name), ": ", error.what());
  }
}

std::size_t SegmentFile::size() const { return static_cast<std::size_t>(stat_of(file_).st_size); }

unsigned SegmentFile::user() const { return stat_of(file_).st_uid; }

std::uint64_t SegmentFile::launch_id() const {
  std::uint64_t launch = 0;
  const auto at = static_cast<off_t>(size() - sizeof(launch));
  return pread(file_.get(), &launch, sizeof(launch), at) == sizeof(launch) ? launch : 0;
}

std::shared_ptr<void> SegmentFile::map(std::size_t offset, std::size_t bytes) const {
  try {
    auto region = std::make_shared<ipc::mapped_region>(Mappable{file_.get()}, ipc::read_write,
                                                       static_cast<ipc::offset_t>(offset), bytes);
    return {region, region->get_address()};
  } catch (const ipc::interprocess_exception& error) {
    fail(ErrorCode::system, "cannot map ", segment_path(name_), ": ", error.what());
  }
}

Descriptor SegmentFile::reopen() const {
  Descriptor again{::open(path_of_descriptor(file_.get()).c_str(), O_RDWR | O_CLOEXEC)};
  if (!again) {
    fail_errno("cannot open ", segment_path(name_));
  }
  return again;
}

bool SegmentFile::is_locked(LockByte byte) const { return detail::is_locked(file_.get(), byte); }

bool SegmentFile::has_its_name() const { return still_names(segment_path(name_), file_); }

bool SegmentFile::link() const {
  const std::string path = segment_path(name_);
  if (draft_->link(path)) {
    return true;
  }
  if (errno != EEXIST) {
    fail_errno("cannot create ", path);
  }
  return false;
}

bool SegmentFile::unlink() const {
  const std::string path = segment_path(name_);
  if (!still_names(path, file_)) {
    return false;
  }
  if (::unlink(path.c_str()) != 0 && errno != ENOENT) {
    fail_errno("cannot remove ", path);
  }
  return true;
}

void remove_abandoned_segments() { DraftFile::remove_abandoned(segment_folder); }

std::size_t available_shared_memory() {
  struct statvfs folder{};
  if (statvfs(segment_folder, &folder) != 0) {
    fail_errno("Baton needs a tmpfs on ", segment_folder);
  }
  // A tmpfs without a size limit reports no blocks at all.
  const std::size_t bytes = folder.f_blocks == 0 ? std::numeric_limits<std::size_t>::max()
                                                 : folder.f_bavail * folder.f_frsize;
  return std::min(bytes, available_host_memory());
}

}  // namespace baton::detail

void baton::require_valid_name(std::string_view name) {
  using namespace detail;
  if (!is_valid_name(name)) {
    fail(ErrorCode::invalid_argument, "not a valid name (use 1 to ", limits::name_length,
         " letters, digits, '_', '.' and '-', not starting with '.' or '-'): ", '"',
         printable(name.substr(0, 2 * limits::name_length)), '"');
  }
}

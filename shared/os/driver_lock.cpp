#include "shared/os/driver_lock.hpp"

#include <fcntl.h>

#include <filesystem>
#include <random>

#include "shared/os/segment_file.hpp"

namespace baton::detail {

namespace {

std::uint64_t random_byte() {
  std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>{1, std::uint64_t{1} << 62}(source);
}

LockByte as_lock_byte(std::uint64_t byte) { return LockByte{static_cast<long>(byte)}; }

}  // namespace

DriverLock::DriverLock(const char* device) : byte_{random_byte()} {
  std::vector<int> found;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd", ignored}) {
    if (std::filesystem::read_symlink(entry, ignored) == device) {
      found.push_back(std::stoi(entry.path().filename()));
    }
  }
  for (const int fd : found) {
    if (Descriptor own{fcntl(fd, F_DUPFD_CLOEXEC, 0)};
        lock_shared(own.get(), as_lock_byte(byte_))) {
      locked_.push_back(std::move(own));
    }
  }
}

DriverLock::~DriverLock() {
  for (const Descriptor& each : locked_) {
    unlock(each.get(), as_lock_byte(byte_));
  }
}

Descriptor open_driver_device(const char* device) {
  // Write-only: a shared lock needs a readable descriptor, so a child that inherits this one cannot
  // take its own DriverLock through it.
  return Descriptor{open(device, O_WRONLY | O_CLOEXEC)};
}

bool is_driver_locked(const Descriptor& device, std::uint64_t byte) {
  return device && byte != 0 && is_locked(device.get(), as_lock_byte(byte));
}

}  // namespace baton::detail

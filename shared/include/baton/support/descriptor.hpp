#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <baton/support/namespace.hpp>
#include <string>
#include <utility>

namespace baton::support {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) noexcept : fd_{fd} {}
  Descriptor(Descriptor&& other) noexcept : fd_{other.release()} {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    const Descriptor old{std::exchange(fd_, other.release())};
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) {
      ::close(fd_);
    }
  }

  explicit operator bool() const noexcept { return fd_ >= 0; }
  [[nodiscard]] int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

/// Whether `path` still names this open file, and not one that has replaced it.
inline bool still_names(const std::string& path, const Descriptor& file) {
  struct stat own{};
  struct stat named{};
  return fstat(file.get(), &own) == 0 && lstat(path.c_str(), &named) == 0 &&
         own.st_ino == named.st_ino;
}

/// A path to an open file, even to one that has no name.
inline std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

}  // namespace baton::support

#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <baton/support/namespace.hpp>
#include <string>
#include <utility>

namespace baton::support {

/// Owns a file descriptor, and closes it. No call throws.
class Descriptor {
 public:
  /// Takes ownership of `fd`. A negative one makes it empty.
  explicit Descriptor(int fd = -1) noexcept : fd_{fd} {}
  /// Takes over the other's descriptor.
  Descriptor(Descriptor&& other) noexcept : fd_{other.release()} {}
  /// Closes this descriptor, and takes over the other's.
  Descriptor& operator=(Descriptor&& other) noexcept {
    const Descriptor old{std::exchange(fd_, other.release())};
    return *this;
  }
  /// Closes the descriptor, if there is one.
  ~Descriptor() {
    if (fd_ >= 0) {
      ::close(fd_);
    }
  }

  /// Returns whether it holds a descriptor.
  explicit operator bool() const noexcept { return fd_ >= 0; }
  /// Returns the descriptor, which it still owns, or a negative number if it is empty.
  [[nodiscard]] int get() const noexcept { return fd_; }
  /// Returns the descriptor, which the caller must then close.
  int release() noexcept { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

/// Returns whether `path` still names this open file, and not one that has replaced it.
inline bool still_names(const std::string& path, const Descriptor& file) {
  struct stat own{};
  struct stat named{};
  return fstat(file.get(), &own) == 0 && lstat(path.c_str(), &named) == 0 &&
         own.st_ino == named.st_ino;
}

/// Returns a path under /proc that opens this file, even if the file has no name.
inline std::string path_of_descriptor(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

}  // namespace baton::support

// Files that get their name only once they are whole, so that a crash leaves no half of one.
#pragma once

#include <fcntl.h>
#include <sys/file.h>

#include <baton/support/descriptor.hpp>
#include <baton/support/fail.hpp>
#include <filesystem>
#include <random>

namespace baton::support {

/// A file that is still being written. It has no name where the file system has `O_TMPFILE`. On NFS
/// and under gVisor it has a hidden name, and a lock that shows that its writer is alive.
class DraftFile {
 public:
  /// Creates a draft in `folder`. If that fails, `file()` is empty and `errno` is set.
  DraftFile(std::filesystem::path folder, mode_t mode)
      : folder_{std::move(folder)},
        file_{open(folder_.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode)} {
    if (!file_) {
      remove_abandoned(folder_);
      create_hidden(mode);
    }
  }
  DraftFile(const DraftFile&) = delete;
  DraftFile& operator=(const DraftFile&) = delete;
  /// Closes the file, and discards it unless it was given a name.
  ~DraftFile() { drop_hidden_name(); }

  /// Returns the descriptor to write to.
  [[nodiscard]] const Descriptor& file() const { return file_; }

  /// Names the file `path`, unless that name is taken. Returns false and sets `errno` if it fails.
  [[nodiscard]] bool link(const std::filesystem::path& path) {
    const std::string source = hidden_.empty() ? path_of_descriptor(file_.get()) : hidden_;
    if (linkat(AT_FDCWD, source.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return false;
    }
    drop_hidden_name();
    return true;
  }

  /// Names the file `path`, replacing any file there. Returns false and sets `errno` if it fails.
  [[nodiscard]] bool replace(const std::filesystem::path& path) {
    if (hidden_.empty()) {
      // Only a file that has a name can replace another.
      const std::string hidden = new_hidden_name();
      flock(file_.get(), LOCK_EX);
      if (!link(hidden)) {
        return false;
      }
      hidden_ = hidden;
    }
    return rename(hidden_.c_str(), path.c_str()) == 0;
  }

  /// Removes the hidden drafts whose writers were killed.
  static void remove_abandoned(const std::filesystem::path& folder) {
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator{folder, ignored}) {
      if (entry.path().filename().string().starts_with(hidden_prefix)) {
        const Descriptor draft{open(entry.path().c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC)};
        if (draft && flock(draft.get(), LOCK_EX | LOCK_NB) == 0) {
          unlink(entry.path().c_str());
        }
      }
    }
  }

 private:
  static constexpr std::string_view hidden_prefix = ".baton-draft.";

  [[nodiscard]] std::string new_hidden_name() const {
    std::random_device random;
    return folder_ / concat(hidden_prefix, std::hex, random(), random());
  }

  void create_hidden(mode_t mode) {
    // Until it is locked, another process may remove it as abandoned.
    do {
      hidden_ = new_hidden_name();
      file_ = Descriptor{open(hidden_.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode)};
    } while (file_ && flock(file_.get(), LOCK_EX) == 0 && !still_names(hidden_, file_));
  }

  void drop_hidden_name() {
    if (!hidden_.empty()) {
      unlink(std::exchange(hidden_, {}).c_str());
    }
  }

  std::filesystem::path folder_;
  Descriptor file_;
  std::string hidden_;
};

}  // namespace baton::support

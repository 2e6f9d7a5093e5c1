// A segment's file in /dev/shm: its name, its creation and removal, and the locks on it.
#pragma once

#include <baton/admin.hpp>
#include <baton/support/draft_file.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace baton::detail {

inline constexpr const char* segment_folder = "/dev/shm";
inline constexpr std::string_view segment_prefix = "baton.";
inline constexpr std::string_view socket_prefix = "baton-socket.";

/// `baton launch` gives its programs a number in this variable, and every segment that they create
/// ends with it. That is how it tells their channels from those of others.
inline constexpr const char* launch_variable = "BATON_LAUNCH_ID";

bool is_valid_name(std::string_view name);
std::string segment_path(std::string_view name);
/// Where the owner listens if it was given no socket, or if the segment has lost its name.
std::string default_socket_path(std::string_view name);

/// The bytes of a segment's file that are locked to say "I am alive". They are locks on an open
/// file description, so the kernel releases them when the last process that has it ends.
enum class LockByte : long { owner, removal, reference, first_peer };

constexpr LockByte peer_lock(std::size_t peer) {
  return LockByte{static_cast<long>(LockByte::first_peer) + static_cast<long>(peer)};
}

bool try_lock(int fd, LockByte byte);
/// A lock that any number of descriptions can hold at once. Says whether it was taken.
bool lock_shared(int fd, LockByte byte);
void unlock(int fd, LockByte byte);
/// Whether another description of the file has a lock on the byte.
bool is_locked(int fd, LockByte byte);

/// The file in /dev/shm behind a segment, whatever it holds.
class SegmentFile {
 public:
  /// Makes a zeroed file of mode 0600. It has no pages until `allocate`, and no name until `link`.
  static SegmentFile create(std::string_view name, std::size_t bytes);
  /// Empty if there is none.
  static std::optional<SegmentFile> open(std::string_view name);

  /// `file` must hold no lock.
  SegmentFile(std::string_view name, Descriptor file) : name_{name}, file_{std::move(file)} {}

  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] unsigned user() const;
  /// The `launch_variable` of its creator, or 0.
  [[nodiscard]] std::uint64_t launch_id() const;
  [[nodiscard]] std::shared_ptr<void> map(std::size_t offset, std::size_t bytes) const;
  /// Opens a new file description, to hold a lock. One that is also mapped would not do, as the
  /// mapping would keep the lock alive.
  [[nodiscard]] Descriptor reopen() const;
  [[nodiscard]] bool is_locked(LockByte byte) const;
  /// Whether its name in /dev/shm still refers to it.
  [[nodiscard]] bool has_its_name() const;

  /// Throws `out_of_memory` unless /dev/shm has this much free.
  void require_room(std::size_t bytes) const;
  /// Gives a range its pages, or throws `out_of_memory`. Touching one that has none would raise
  /// SIGBUS if /dev/shm were full.
  void allocate(std::size_t offset, std::size_t bytes) const;
  /// Frees a range's pages, if the file system can. It then reads as zeros.
  void discard(std::size_t offset, std::size_t bytes) const;

  /// Gives a file from `create` its name, unless another file has it.
  [[nodiscard]] bool link() const;
  /// Removes the name if it still refers to this file, and says whether it did.
  bool unlink() const;  // NOLINT(modernize-use-nodiscard)

 private:
  std::string name_;
  Descriptor file_;
  std::shared_ptr<DraftFile> draft_;
};

/// Removes the segments whose creators were killed before they had named them.
void remove_abandoned_segments();

/// What a new segment can take of /dev/shm and of the host's memory.
std::size_t available_shared_memory();

}  // namespace baton::detail

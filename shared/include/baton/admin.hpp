/// \file
/// Calls for launchers and diagnostic tools: checking a host, looking inside a channel, and
/// clearing up after dead processes. None of them attaches to a channel.
#pragma once

#include <array>
#include <baton/status.hpp>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

namespace detail {
class Segment;
}

/// Throws `invalid_argument` unless `name` can name a channel, a group or a constant.
void require_valid_name(std::string_view name);
/// Removes the channel of this name if its owner is dead. Throws `name_in_use` if it lives.
void require_free_name(std::string_view name);

/// Throws the reason if this kernel cannot tell Baton that a process has died.
void check_kernel();
/// Throws the reason if no segment can be created in /dev/shm.
void check_shared_memory();
/// Throws the reason if this process could not attach to the channel. It maps the pool, so it
/// starts CUDA for a GPU channel, and it blocks for up to 2 s if the owner is slow to answer.
void check_can_attach(const std::string& name, const std::string& socket = {});

/// Removes what killed processes left in /dev/shm apart from named channels: half-made segments,
/// and the CUDA driver's files for their events.
void remove_abandoned_files();
/// Removes the CUDA driver's files of one process, if it has ended and no other has its number.
void remove_driver_files(std::int64_t pid);

/// Marks every channel that is created from now on by a process that inherits this one's
/// environment, and returns the mark. Not thread-safe, as it changes the environment.
[[nodiscard]] std::uint64_t mark_new_channels();
/// Removes the channels with this mark whose owners are dead.
void remove_dead_channels(std::uint64_t mark);

/// A read-only look at the inside of a channel, for teaching and debugging. No call blocks.
class Inspector {
 public:
  /// The start of a CUDA IPC handle. Whoever has a whole one can open the memory.
  using HandlePrefix = std::array<unsigned char, 20>;

  /// The last move of one slot.
  struct SlotMove {
    enum class State { queued, working, done, other } state = State::other;
    int pid = 0;               ///< The process that made it, or 0 if it was a repair.
    std::optional<int> event;  ///< Which of that process's events the slot waits for, if any.

    bool operator==(const SlotMove&) const = default;
  };

  /// Throws `invalid_argument` if there is no such channel.
  explicit Inspector(std::string_view name);

  /// The segment's file.
  [[nodiscard]] std::string path() const;
  /// The size of the segment, without a host channel's pool.
  [[nodiscard]] std::size_t control_bytes() const;
  /// The size of all slots and constants.
  [[nodiscard]] std::size_t pool_bytes() const;
  /// How many events each peer records its fences on.
  [[nodiscard]] static std::size_t events_per_peer();
  /// The pool's handle; zeros unless the back end is `cuda_ipc`.
  [[nodiscard]] HandlePrefix pool_handle() const;
  /// The handle of a peer's first event; zeros unless the back end is `cuda_ipc`.
  [[nodiscard]] HandlePrefix event_handle(const PeerStatus& peer) const;
  /// Throws `invalid_argument` if the channel has no such slot.
  [[nodiscard]] SlotMove last_move(std::size_t slot) const;

 private:
  std::shared_ptr<const detail::Segment> segment_;
};

}  // namespace baton

/// \file
/// Calls for launchers and diagnostic tools: checking a host, looking inside a channel, and
/// clearing up after dead processes. None of them attaches to a channel, and none waits for another
/// process unless it says so.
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

/// Throws an Error with the reason if this kernel cannot tell Baton that a process has died.
void check_kernel();
/// Throws an Error with the reason if no segment can be created in /dev/shm.
void check_shared_memory();
/// Throws an Error with the reason if this process could not attach to the channel. It maps the
/// pool, so it starts CUDA for a GPU channel, and it blocks for up to 2 s if the owner is slow to
/// answer.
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

/// Reads the inside of a channel without changing it, for teaching and debugging. No call blocks.
class Inspector {
 public:
  /// The start of a CUDA IPC handle. The rest is left out, as a whole handle opens the memory.
  using HandlePrefix = std::array<unsigned char, 20>;

  /// The last change of one slot's state.
  struct SlotMove {
    /// The states that `last_move` tells apart.
    enum class State {
      queued,   ///< The job is waiting for a consumer.
      working,  ///< A consumer holds the job.
      done,     ///< The job is waiting to be collected.
      other,    ///< The slot is in any other state.
    };
    State state = State::other;  ///< The state that the slot moved to.
    int pid = 0;  ///< The process that made the change, or 0 if the monitor did in a repair.
    std::optional<int> event;  ///< Which of that process's events the slot waits for, if any.

    /// Returns whether all fields are equal.
    bool operator==(const SlotMove&) const = default;
  };

  /// Opens the channel's segment. Throws `invalid_argument` if there is no such channel.
  explicit Inspector(std::string_view name);

  /// Returns the path of the segment's file.
  [[nodiscard]] std::string path() const;
  /// Returns the size of the segment, not counting a host channel's pool.
  [[nodiscard]] std::size_t control_bytes() const;
  /// Returns the size of all slots and constants together.
  [[nodiscard]] std::size_t pool_bytes() const;
  /// Returns how many CUDA events each peer has for recording its fences.
  [[nodiscard]] static std::size_t events_per_peer();
  /// Returns the start of the pool's handle, or zeros unless the back end is `cuda_ipc`.
  [[nodiscard]] HandlePrefix pool_handle() const;
  /// Returns the start of the handle of a peer's first event, or zeros unless the back end is
  /// `cuda_ipc`.
  [[nodiscard]] HandlePrefix event_handle(const PeerStatus& peer) const;
  /// Returns the slot's last change of state. Throws `invalid_argument` if there is no such slot.
  [[nodiscard]] SlotMove last_move(std::size_t slot) const;

 private:
  std::shared_ptr<const detail::Segment> segment_;
};

}  // namespace baton

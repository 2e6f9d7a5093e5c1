#pragma once

#include <baton/error.hpp>
#include <mutex>
#include <optional>

#include "shared/peer/fence/recorder.hpp"
#include "shared/protocol/lane_reader.hpp"

namespace baton::detail {

/// One peer's fences: it records its own, and asks about anyone's. It also notices when the peer's
/// GPU context has faulted, as a fence is where that shows. Thread-safe.
class Fences {
 public:
  Fences(const Layout& layout, Device& device, PeerIndex index);

  /// Whether a fence has passed. Throws if this process's context has faulted.
  [[nodiscard]] bool passed(SlotWord fence);
  /// Makes a reader of one lane that asks this peer about fences.
  [[nodiscard]] LaneReader reader(const SlotStates& states, LaneId lane);
  [[nodiscard]] FenceWatcher& watcher() { return watcher_; }

  /// Runs `action(recorder)` under the peer's lock. Every move of a slot is made in here, so that
  /// none follows the announcement of a fault. An Error from `action` is such a fault: the owner is
  /// told, and every later call throws it again.
  template <class Action>
  void locked(Action action) {
    const std::lock_guard lock{mutex_};
    if (fault_) {
      throw Error{*fault_};
    }
    try {
      action(recorder_);
    } catch (const Error& error) {
      announce_fault(error);
      throw;
    }
    pending_.store(recorder_.slots_pending() != 0, std::memory_order_relaxed);
  }
  /// Takes the same lock, for device calls whose failure must not mark the peer as faulted.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock{mutex_}; }

  /// Whether one of this peer's own fences has not been seen to pass.
  [[nodiscard]] bool pending() const { return pending_.load(std::memory_order_relaxed); }
  /// How long its streams have lately needed to reach a fence.
  [[nodiscard]] Timeout stream_time() const { return recorder_.stream_time(); }
  [[nodiscard]] bool faulted() const { return faulted_.load(); }

 private:
  /// Creates the owner's events, or opens those that the owner made for this peer.
  EventRing own_events();
  void announce_fault(const Error& error);

  const Layout& layout_;
  PeerIndex index_;
  FenceWatcher watcher_;
  std::mutex mutex_;
  FenceRecorder recorder_;
  std::optional<Error> fault_;
  std::atomic<bool> faulted_{false};
  std::atomic<bool> pending_{false};
};

/// Remembers the answer for the last fence, since the slots of a batch share theirs. Use a new one
/// for each pass over the slots.
class FenceMemo {
 public:
  bool passed(Fences& fences, SlotWord fence) {
    if (last_ != fence) {
      last_ = fence;
      passed_ = fences.passed(fence);
    }
    return passed_;
  }

 private:
  std::optional<SlotWord> last_;
  bool passed_ = false;
};

}  // namespace baton::detail

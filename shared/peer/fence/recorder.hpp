#pragma once

#include "shared/peer/fence/watcher.hpp"
#include "shared/util/timing.hpp"

namespace baton::detail {

/// Records one peer's fences on its ring of events. Not thread-safe.
class FenceRecorder {
 public:
  FenceRecorder(PeerIndex peer, PeerRecord& record, Device& device, EventRing ring)
      : peer_{peer}, record_{record}, device_{device}, ring_{std::move(ring)} {}

  /// Records a fence behind the streams' work, for `slots` slots, and returns it. Never waits.
  SlotWord signal(Streams streams, std::size_t slots);
  /// Publishes the fences that have passed. Throws if this process's GPU work has faulted.
  void settle(Instant now);

  /// The slots behind fences that have not been seen to pass.
  [[nodiscard]] std::size_t slots_pending() const { return slots_pending_; }
  /// Whether the oldest of those fences was recorded before `moment`.
  [[nodiscard]] bool pending_since_before(Instant moment) const;
  /// How long its fences have lately stayed pending, at the least. Any thread may ask.
  [[nodiscard]] Timeout stream_time() const { return stream_time_.get(); }

 private:
  /// The newest fence on one event.
  struct Use {
    std::uint64_t stamp = 0;
    std::size_t slots = 0;
    Instant since;
    Instant seen_pending;  ///< A peer that is not looking cannot know when a fence passed.
  };

  bool settle_event(std::uint8_t event);

  PeerIndex peer_;
  PeerRecord& record_;
  Device& device_;
  EventRing ring_;
  std::array<Use, events_per_peer> uses_{};
  std::vector<Stream> busy_;  ///< The streams of the last signal that had work.
  std::uint8_t newest_ = 0;
  std::size_t slots_pending_ = 0;
  RecentDuration stream_time_{Timeout::zero()};
  Ticker health_check_{std::chrono::milliseconds{2}};
};

}  // namespace baton::detail

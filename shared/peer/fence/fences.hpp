#pragma once

#include <array>
#include <baton/support/clock.hpp>
#include <memory>
#include <mutex>
#include <vector>

#include "shared/backend/backend.hpp"

namespace baton::detail {

using EventRing = std::array<std::shared_ptr<Event>, events_per_peer>;

/// The events that this process has open, by peer. Answers for anyone's fence. Thread-safe.
///
/// The owner creates all events. Another process opens a peer's when it first meets one of its
/// fences, and says so in its own record, since an event must not be used once it is destroyed.
class FenceWatcher {
 public:
  FenceWatcher(const Layout& layout, Device& device, std::uint8_t own_index)
      : layout_{layout}, device_{device}, own_index_{own_index}, rings_(layout.peers.size()) {}

  /// For the owner: gives the peer new events. An event has one recorder for life.
  EventRing create(std::size_t peer);
  /// For the owner: puts the peer's events out of use.
  void retire(std::size_t peer);
  /// For the owner: destroys the retired events that no process has open.
  void destroy_unused();

  EventRing open(std::size_t peer);
  /// Closes the events that the owner has retired.
  void close_retired();

  [[nodiscard]] bool passed(SlotWord fence);

 private:
  struct OpenRing {
    std::uint32_t number = 0;
    EventRing events;
  };

  const EventRing& current(std::size_t peer);

  const Layout& layout_;
  Device& device_;
  std::uint8_t own_index_;
  std::mutex mutex_;
  std::vector<OpenRing> rings_;
  std::vector<std::pair<std::size_t, OpenRing>> retired_;
  std::atomic<std::uint32_t> retirements_seen_{0};
};

/// Records one peer's fences on its ring of events. Not thread-safe.
class FenceRecorder {
 public:
  FenceRecorder(std::uint8_t peer, PeerRecord& record, Device& device, EventRing ring)
      : peer_{peer}, record_{record}, device_{device}, ring_{std::move(ring)} {}

  /// A fence behind the streams' work, covering `slots` slots. Never waits.
  SlotWord signal(Streams streams, std::size_t slots);
  /// Publishes the fences that have passed. Throws if this process's GPU work has faulted.
  void settle(Instant now);

  /// The slots behind fences that have not been seen to pass.
  [[nodiscard]] std::size_t slots_pending() const { return slots_pending_; }
  /// Whether the oldest of those fences was recorded before `moment`.
  [[nodiscard]] bool pending_since_before(Instant moment) const;

 private:
  struct Use {
    std::uint64_t stamp = 0;
    std::size_t slots = 0;
    Instant since;
  };

  bool settle_event(std::uint8_t event);

  std::uint8_t peer_;
  PeerRecord& record_;
  Device& device_;
  EventRing ring_;
  std::array<Use, events_per_peer> uses_{};
  std::vector<Stream> busy_;  ///< The streams of the last signal that had work.
  std::uint8_t newest_ = 0;
  std::size_t slots_pending_ = 0;
  Ticker health_check_{std::chrono::milliseconds{2}};
};

}  // namespace baton::detail

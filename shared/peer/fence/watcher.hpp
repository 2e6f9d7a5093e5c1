#pragma once

#include <array>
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

}  // namespace baton::detail

#pragma once

#include <array>
#include <memory>
#include <mutex>
#include <vector>

#include "shared/backend/backend.hpp"

namespace baton::detail {

using EventRing = std::array<std::shared_ptr<Event>, events_per_peer>;

/// Tells whether any peer's fence has passed, and keeps open the events for that. Thread-safe.
///
/// The owner creates all events. Another process opens a peer's events when it first meets one of
/// that peer's fences. It notes this in its own peer record, so that the owner does not destroy
/// events that are still in use.
class FenceWatcher {
 public:
  FenceWatcher(const Layout& layout, Device& device, PeerIndex own_index)
      : layout_{layout}, device_{device}, own_index_{own_index} {}

  /// For the owner: creates new events for a peer index. Each process gets new ones, as an event
  /// must only ever be recorded by one.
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
  /// One peer's events, with the value of PeerRecord::ring at which they were opened.
  struct OpenRing {
    std::uint32_t number = 0;
    EventRing events;
  };

  OpenRing& ring_of(std::size_t peer);
  const EventRing& current(std::size_t peer);

  const Layout& layout_;
  Device& device_;
  PeerIndex own_index_;
  std::mutex mutex_;
  std::vector<OpenRing> rings_;
  std::vector<std::pair<std::size_t, OpenRing>> retired_;
  std::atomic<std::uint32_t> retirements_seen_{0};
};

}  // namespace baton::detail

#include "shared/peer/fence/watcher.hpp"

#include <algorithm>

#include "shared/util/step.hpp"

namespace baton::detail {

EventRing FenceWatcher::create(std::size_t peer) {
  PeerRecord& record = layout_.peers[peer];
  EventRing ring;
  for (std::size_t event = 0; event < ring.size(); ++event) {
    ring[event] = device_.create_event(record.events[event]);
  }
  const std::lock_guard lock{mutex_};
  ring_of(peer) = OpenRing{record.ring.load() | 1U, ring};
  record.ring.store(ring_of(peer).number);
  return ring;
}

void FenceWatcher::retire(std::size_t peer) {
  const std::lock_guard lock{mutex_};
  if (ring_of(peer).number == 0) {
    return;
  }
  layout_.peers[peer].ring.store(ring_of(peer).number + 1);
  layout_.header.retirements.fetch_add(1);
  retired_.emplace_back(peer, std::exchange(ring_of(peer), {}));
}

void FenceWatcher::destroy_unused() {
  std::erase_if(retired_, [this](const auto& retired) {
    const auto number = static_cast<std::uint8_t>(retired.second.number);
    return std::ranges::none_of(
        layout_.peers.first(layout_.peers_used()),
        [&](const PeerRecord& other) { return other.imports[retired.first].load() == number; });
  });
}

EventRing FenceWatcher::open(std::size_t peer) {
  const std::lock_guard lock{mutex_};
  return current(peer);
}

FenceWatcher::OpenRing& FenceWatcher::ring_of(std::size_t peer) {
  rings_.resize(std::max(rings_.size(), peer + 1));
  return rings_[peer];
}

const EventRing& FenceWatcher::current(std::size_t peer) {
  OpenRing& ring = ring_of(peer);
  PeerRecord& record = layout_.peers[peer];
  const std::uint32_t number = record.ring.load();
  if (own_index_ == owner_index || ring.number == number) {
    return ring.events;
  }
  ring = {};
  // Announce the import, then check the ring again: either the owner sees the import, or we see
  // that it has retired the events.
  auto& import = layout_.peers[own_index_].imports[peer];
  import.store(static_cast<std::uint8_t>(number));
  std::array<IpcHandle, events_per_peer> handles{};
  std::ranges::transform(record.events, handles.begin(), &EventRecord::handle);
  if (number % 2 == 0 || record.ring.fetch_add(0) != number) {
    import.store(0);
    return ring.events;
  }
  for (std::size_t event = 0; event < handles.size(); ++event) {
    ring.events[event] = device_.open_event(record.events[event], handles[event]);
  }
  ring.number = number;
  return ring.events;
}

void FenceWatcher::close_retired() {
  const std::uint32_t retirements = layout_.header.retirements.load();
  if (own_index_ == owner_index ||
      retirements_seen_.load(std::memory_order_relaxed) == retirements) {
    return;
  }
  const std::lock_guard lock{mutex_};
  retirements_seen_.store(retirements, std::memory_order_relaxed);
  for (std::size_t peer = 0; peer < rings_.size(); ++peer) {
    if (rings_[peer].number != 0 && rings_[peer].number != layout_.peers[peer].ring.load()) {
      rings_[peer] = {};
      layout_.peers[own_index_].imports[peer].store(0);
    }
  }
}

bool FenceWatcher::passed(SlotWord fence) {
  if (fence.event == no_event) {
    return true;
  }
  if (fence.peer >= layout_.peers_used() || fence.event >= events_per_peer) {
    return false;
  }
  step("fence.query");
  if (reached(layout_.peers[fence.peer].events[fence.event].passed.load(), fence.stamp)) {
    return true;
  }
  // The event may have been recorded again since this fence, and then stands for later work. That
  // is safe: the recorder either saw this fence pass first, or ordered the new record behind it.
  const std::lock_guard lock{mutex_};
  const auto& event = current(fence.peer)[fence.event];
  return event && event->passed();
}

}  // namespace baton::detail

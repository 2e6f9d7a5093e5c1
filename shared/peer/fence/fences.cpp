#include "shared/peer/fence/fences.hpp"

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
  rings_[peer] = {record.ring.load() | 1U, ring};
  record.ring.store(rings_[peer].number);
  return ring;
}

void FenceWatcher::retire(std::size_t peer) {
  const std::lock_guard lock{mutex_};
  if (rings_[peer].number == 0) {
    return;
  }
  layout_.peers[peer].ring.store(rings_[peer].number + 1);
  layout_.header.retirements.fetch_add(1);
  retired_.emplace_back(peer, std::exchange(rings_[peer], {}));
}

void FenceWatcher::destroy_unused() {
  std::erase_if(retired_, [this](const auto& retired) {
    const auto number = static_cast<std::uint8_t>(retired.second.number);
    return std::ranges::none_of(layout_.peers, [&](const PeerRecord& other) {
      return other.imports[retired.first].load() == number;
    });
  });
}

EventRing FenceWatcher::open(std::size_t peer) {
  const std::lock_guard lock{mutex_};
  return current(peer);
}

const EventRing& FenceWatcher::current(std::size_t peer) {
  OpenRing& ring = rings_[peer];
  PeerRecord& record = layout_.peers[peer];
  const std::uint32_t number = record.ring.load();
  if (own_index_ == owner_index || ring.number == number) {
    return ring.events;
  }
  ring = {};
  // Announced, then checked: either the owner sees the import, or we see the retirement.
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
  if (fence.peer >= rings_.size() || fence.event >= events_per_peer) {
    return false;
  }
  step("fence.query");
  if (reached(layout_.peers[fence.peer].events[fence.event].passed.load(), fence.stamp)) {
    return true;
  }
  // The event may have been recorded again. It then speaks of later work, which is safe: the
  // recorder either saw this fence pass first, or ordered the new record behind it.
  const std::lock_guard lock{mutex_};
  const auto& event = current(fence.peer)[fence.event];
  return event && event->passed();
}

SlotWord FenceRecorder::signal(Streams streams, std::size_t slots) {
  const std::uint64_t stamp = (record_.stamp.fetch_add(1) + 1) & SlotWord::stamp_mask;
  // Recording on an idle stream would make the GPU switch to this process for nothing.
  // One whose last fence is still pending is busy, which saves asking.
  const bool last_is_pending = busy_.size() == 1 && !settle_event(newest_);
  Stream last = last_is_pending ? busy_.front() : nullptr;
  busy_.clear();
  std::ranges::copy_if(streams, std::back_inserter(busy_), [&](Stream stream) {
    return (last_is_pending && stream == last) || !device_.idle(stream);
  });
  if (busy_.empty()) {
    return {SlotState::free, 0, peer_, no_event, stamp};
  }
  // If every event is in use, the newest one is extended to cover this work too.
  bool extend = true;
  for (std::uint8_t ahead = 1; extend && ahead <= events_per_peer; ++ahead) {
    const auto event = static_cast<std::uint8_t>((newest_ + ahead) % events_per_peer);
    if (settle_event(event)) {
      newest_ = event;
      extend = false;
    }
  }
  Use& use = uses_[newest_];
  if (!extend) {
    use.since = Clock::now();
    // Keeps `passed` within reach of the stamp, however long the event has lain unused.
    record_.events[newest_].passed.store((stamp - 1) & SlotWord::stamp_mask);
  }
  step("fence.record");
  device_.record(*ring_[newest_], busy_, extend);
  use.stamp = stamp;
  use.slots += slots;
  slots_pending_ += slots;
  return {SlotState::free, 0, peer_, newest_, stamp};
}

bool FenceRecorder::settle_event(std::uint8_t event) {
  Use& use = uses_[event];
  if (use.slots != 0 && ring_[event]->passed()) {
    step("fence.publish");
    record_.events[event].passed.store(use.stamp);
    slots_pending_ -= std::exchange(use.slots, 0);
  }
  return use.slots == 0;
}

void FenceRecorder::settle(Instant now) {
  for (std::uint8_t event = 0; event < events_per_peer; ++event) {
    settle_event(event);
  }
  // A fence behind a faulting kernel never passes, and only another CUDA call tells why.
  if (pending_since_before(now - std::chrono::milliseconds{2}) && health_check_.due(now)) {
    device_.check_health();
  }
}

bool FenceRecorder::pending_since_before(Instant moment) const {
  return std::ranges::any_of(uses_,
                             [&](const Use& use) { return use.slots != 0 && use.since < moment; });
}

}  // namespace baton::detail

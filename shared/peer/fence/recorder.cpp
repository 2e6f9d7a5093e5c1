#include "shared/peer/fence/recorder.hpp"

#include <algorithm>

#include "shared/util/step.hpp"

namespace baton::detail {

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
    if (!streams.empty()) {
      stream_time_.add(Timeout::zero());
    }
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
    use.since = use.seen_pending = Clock::now();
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
    stream_time_.add(use.seen_pending - use.since);
    slots_pending_ -= std::exchange(use.slots, 0);
  }
  return use.slots == 0;
}

void FenceRecorder::settle(Instant now) {
  for (std::uint8_t event = 0; event < events_per_peer; ++event) {
    if (!settle_event(event)) {
      uses_[event].seen_pending = std::max(now, uses_[event].since);
    }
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

#include "shared/peer/fence/fences.hpp"

namespace baton::detail {

Fences::Fences(const Layout& layout, Device& device, PeerIndex index)
    : layout_{layout},
      index_{index},
      watcher_{layout, device, index},
      recorder_{index, layout.peers[index], device, own_events()} {}

EventRing Fences::own_events() {
  if (index_ == owner_index) {
    return watcher_.create(index_);
  }
  // Open the owner's events now: nearly every peer needs them, and opening takes milliseconds.
  watcher_.open(owner_index);
  return watcher_.open(index_);
}

bool Fences::passed(SlotWord fence) {
  try {
    return watcher_.passed(fence);
  } catch (const Error&) {
    // If the owner is dying, its events just cannot be opened. If it is alive, the error means that
    // this process's own context has faulted.
    if (state_of(layout_.header.info.owner) <= ProcessState::stopped) {
      locked([](FenceRecorder&) { throw; });
    }
    return false;
  }
}

LaneReader Fences::reader(const SlotStates& states, LaneId lane) {
  return {states, lane, [this](SlotWord fence) { return passed(fence); }};
}

void Fences::announce_fault(const Error& error) {
  fault_ = error;
  faulted_.store(true);
  PeerRecord& record = layout_.peers[index_];
  store_text(record.message, error.what());
  record.state.store(PeerPhase::faulted);
  layout_.header.monitor_wakeup.notify();
}

}  // namespace baton::detail

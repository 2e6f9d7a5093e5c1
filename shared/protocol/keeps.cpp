#include "shared/protocol/keeps.hpp"

#include <algorithm>

#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

constexpr std::uint16_t kept_bit = 1U << events_per_peer;

std::span<std::atomic<std::uint16_t>> marks_of(const Layout& layout, std::size_t peer) {
  return layout.keeps.subspan(peer * layout.most_slots(), layout.most_slots());
}

/// Calls `test(peer, mark)` for each mark on the slot, until it returns true.
template <class Test>
bool any_mark(const Layout& layout, std::uint32_t slot, Test test) {
  const std::size_t peers = layout.header.has_keeps.load() == 0 ? 0 : layout.peers_used();
  for (std::size_t peer = 0; peer < peers; ++peer) {
    if (auto& mark = marks_of(layout, peer)[slot];
        mark.load() != 0 && test(static_cast<PeerIndex>(peer), mark)) {
      return true;
    }
  }
  return false;
}

}  // namespace

bool has_keeps(const Layout& layout, std::uint32_t slot) {
  return any_mark(layout, slot, [](PeerIndex, auto&) { return true; });
}

bool keeps_have_ended(const Layout& layout, std::uint32_t slot, const FencePassed& passed) {
  return !any_mark(layout, slot, [&](PeerIndex peer, auto& mark) {
    const std::uint16_t bits = mark.load();
    // A mark has no room for the fence's stamp. Use a stamp that the peer has not issued yet, which
    // makes `passed` ask the event itself about its latest record.
    const std::uint64_t stamp = layout.peers[peer].stamp.load() + 1;
    bool waits = (bits & kept_bit) != 0;
    for (std::uint8_t event = 0; event < events_per_peer && !waits; ++event) {
      waits = (bits >> event & 1) != 0 && !passed({SlotState::free, 0, peer, event, stamp});
    }
    return waits;
  });
}

void clear_keeps(const Layout& layout, std::uint32_t slot) {
  any_mark(layout, slot, [](PeerIndex, auto& mark) {
    mark.store(0);
    return false;
  });
}

void clear_keeps_of_peer(const Layout& layout, PeerIndex peer) {
  std::ranges::fill(marks_of(layout, peer).first(layout.slots()), 0);
}

bool is_kept_by(const Layout& layout, std::uint32_t slot, PeerIndex peer) {
  return (marks_of(layout, peer)[slot].load() & kept_bit) != 0;
}

std::size_t count_kept(const Layout& layout) {
  std::size_t count = 0;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    count +=
        any_mark(layout, slot, [](PeerIndex, auto& mark) { return (mark.load() & kept_bit) != 0; });
  }
  return count;
}

Keeper::Keeper(const Layout& layout, PeerIndex peer)
    : layout_{layout}, marks_{marks_of(layout, peer)}, counts_{marks_.size()} {}

void Keeper::keep(Slots slots) {
  if (layout_.header.has_keeps.load() == 0) {
    layout_.header.has_keeps.store(1);
  }
  for (const std::uint32_t slot : slots) {
    ++counts_[slot];
    step("keep");
    marks_[slot].fetch_or(kept_bit);
  }
}

void Keeper::release(Slots slots, SlotWord fence) {
  for (const std::uint32_t slot : slots) {
    if (fence.event != no_event) {
      marks_[slot].fetch_or(static_cast<std::uint16_t>(1U << fence.event));
      released_[fence.event].fence = fence;
      released_[fence.event].slots.push_back(slot);
    }
    if (--counts_[slot] == 0) {
      marks_[slot].fetch_and(static_cast<std::uint16_t>(~kept_bit));
    }
  }
}

void Keeper::settle(const FencePassed& passed) {
  for (auto& [fence, slots] : released_) {
    if (!slots.empty() && passed(fence)) {
      for (const std::uint32_t slot : slots) {
        marks_[slot].fetch_and(static_cast<std::uint16_t>(~(1U << fence.event)));
      }
      slots.clear();
    }
  }
}

}  // namespace baton::detail

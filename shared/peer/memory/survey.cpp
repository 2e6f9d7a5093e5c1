#include "shared/peer/memory/survey.hpp"

#include <map>

#include "shared/peer/peer.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// Whether the slot's memory can come back before the first of the waiters is served.
bool can_come_back(Peer& peer, std::uint32_t slot, SlotWord word,
                   std::span<const MemoryWaiter> waiters) {
  if (word.state == SlotState::published) {
    return peer.routing().is_unfinished(slot);
  }
  const auto is_stuck = [&](const MemoryWaiter& waiter) {
    return waiter.slot == slot ||
           (word.state == SlotState::working && word.peer == waiter.word.peer);
  };
  const std::size_t rank = waiters.empty() ? 0 : waiters.front().rank();
  const bool is_upstream = (word.state == SlotState::queued && word.address < rank) ||
                           (word.state == SlotState::writing && rank != 0);
  return !is_upstream && std::ranges::none_of(waiters, is_stuck);
}

/// Whether the slot has a result for a producer that is waiting for its other jobs to end.
bool waits_for_drain(const Layout& layout, SlotWord word, Instant now) {
  return word.state == SlotState::done && layout.config().results != 0 &&
         word.address < layout.peers_used() &&
         layout.peers[word.address].drains_until_ns.load() > to_nanoseconds(now);
}

/// Where results are collected in order, a job that is stuck holds up its producer's later ones.
class HeldUpResults {
 public:
  HeldUpResults(Peer& peer, std::span<const MemoryWaiter> waiters) : layout_{peer.layout()} {
    if (layout_.config().ordered == 0 || layout_.config().results == 0 || waiters.empty()) {
      return;
    }
    const SlotStates states{layout_};
    for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
      const SlotWord word = states.word(slot);
      if ((word.state == SlotState::queued || word.state == SlotState::working) &&
          !can_come_back(peer, slot, word, waiters)) {
        auto& first = first_stuck_.try_emplace(origin_of(slot), UINT64_MAX).first->second;
        first = std::min(first, layout_.records[slot].sequence.load());
      }
    }
  }

  [[nodiscard]] bool contains(std::uint32_t slot, SlotWord word) const {
    const auto stuck = first_stuck_.find(origin_of(slot));
    return stuck != first_stuck_.end() &&
           (word.state == SlotState::done || word.state == SlotState::lost) &&
           layout_.records[slot].sequence.load() > stuck->second;
  }

 private:
  [[nodiscard]] PeerIndex origin_of(std::uint32_t slot) const {
    return layout_.marks[slot].origin.load();
  }

  const Layout& layout_;
  std::map<PeerIndex, std::uint64_t> first_stuck_;  ///< By producer, the lowest sequence.
};

}  // namespace

std::optional<MemoryWaiter> waiter_at(const Layout& layout, std::uint32_t slot, Side side,
                                      Instant now) {
  if (slot >= layout.slots() || !Extents{layout, slot}.any()) {
    return std::nullopt;
  }
  const SlotWord word = SlotStates{layout}.word(slot);
  const MemoryRequest& request = layout.records[slot].request;
  if (is_resting(word.state) || request.until_ns.load() <= to_nanoseconds(now) ||
      request.side.load() != side) {
    return std::nullopt;
  }
  return MemoryWaiter{slot, word, request.bytes.load(), request.since_ns.load()};
}

std::vector<MemoryWaiter> find_waiters(const Layout& layout, Side side, Instant now) {
  std::vector<MemoryWaiter> waiters;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    if (const auto waiter = waiter_at(layout, slot, side, now)) {
      waiters.push_back(*waiter);
    }
  }
  std::ranges::sort(waiters, {}, [](const MemoryWaiter& waiter) {
    return std::pair{~waiter.rank(), waiter.since_ns};
  });
  return waiters;
}

MemorySurvey::MemorySurvey(Peer& peer, Side side, std::span<const MemoryWaiter> waiters,
                           Instant now) {
  const Layout& layout = peer.layout();
  const Chunks chunks{layout};
  const SlotStates states{layout};
  const HeldUpResults held_up{peer, waiters};
  FenceMemo memo;
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    const Extents extents{layout, slot};
    if (!extents.any()) {
      continue;
    }
    const SlotWord word = states.word(slot);
    if (word.state == SlotState::free && memo.passed(peer.fences(), word)) {
      continue;
    }
    bool is_charged = false;
    extents.for_each_place([&](std::uint64_t place) {
      const std::size_t chunk = Place::unpack(place).chunk;
      named.set(chunk);
      is_charged =
          is_charged || (chunks.word(chunk).is_charged() && chunks.word(chunk).side == side);
    });
    if (is_charged && !waiters.empty() && can_come_back(peer, slot, word, waiters) &&
        !held_up.contains(slot, word) && !waits_for_drain(layout, word, now)) {
      const Timeout usual_lease = word.state == SlotState::working ? 5s : 1s;
      fence_pending = fence_pending || word.state == SlotState::free;
      moving = true;
      flowing = flowing || is_resting(word.state) || SlotStates::held_for(word, now) < usual_lease;
    }
  }
}

}  // namespace baton::detail

#include "producer/jobs/reclaimer.hpp"

#include "producer/jobs/accounting.hpp"
#include "shared/peer/routing/broadcast.hpp"

namespace baton::detail {

namespace {

/// Drops every ready buffer but the newest from the queue of a `latest` subscription. Buffers whose
/// fence has not passed stay.
void drop_superseded(Peer& peer, std::size_t subscription, Instant now) {
  const SlotStates states{peer.layout(), subscription};
  if (states.count_listed({SlotState::queued}) < 2) {
    return;
  }
  auto queued = states.resting({SlotState::queued});
  FenceMemo memo;
  std::erase_if(queued, [&](const SlotStates::Resting& entry) {
    return !memo.passed(peer.fences(), entry.word);
  });
  for (std::size_t older = 0; older + 1 < queued.size(); ++older) {
    drop_delivery(peer, subscription, queued[older], now, false);
  }
}

}  // namespace

bool Reclaimer::reclaim(Instant now) {
  for_each_subscription(layout_, layout_.header.subscriptions, [&](std::size_t index) {
    if (layout_.subscriptions[index].latest.load() != 0) {
      drop_superseded(peer_, index, now);
    }
  });
  bool fence_pending = false;
  memos_.clear();
  const auto has_passed = [&](std::size_t memo, SlotWord fence) {
    memos_.resize(std::max(memos_.size(), memo + 1));
    const bool passed = memos_[memo].passed(peer_.fences(), fence);
    fence_pending = fence_pending || !passed;
    return passed;
  };
  std::vector<SlotStates::Resting> unused;
  // Adds the entry to `unused` if its slot can be freed. Returns true in that case, and also if
  // another process has moved the slot, so that the entry can be forgotten.
  const auto settle = [&](const SlotStates::Resting& entry) {
    if (peer_.states().word(entry.slot) != entry.word) {
      return true;
    }
    bool ended =
        has_passed(0, entry.word) && (was_never_sent(layout_, entry.slot) ||
                                      layout_.records[entry.slot].sequence.load() < keep_from_);
    for_each_subscription(layout_, layout_.readers[entry.slot].all, [&](std::size_t index) {
      const SlotWord word = SlotStates{layout_, index}.word(entry.slot);
      ended = ended && (word.state == SlotState::free ||
                        (word.state == SlotState::done && has_passed(1 + index, word)));
    });
    // Keeps are checked last, as a subscriber may begin one for as long as it has the buffer.
    ended = ended && keeps_have_ended(layout_, entry.slot,
                                      [&](SlotWord fence) { return has_passed(0, fence); });
    if (ended) {
      unused.push_back(entry);
    }
    return ended;
  };

  // Buffers mostly end in order, so the oldest are tried before the lane is read again.
  while (!published_.empty() && settle(published_.front())) {
    published_.pop_front();
  }
  free(std::exchange(unused, {}), now);
  if (!budget_.allows(published_.size(), now)) {
    return true;
  }
  const auto published = peer_.states().resting({SlotState::published});
  if (layout_.config().retain != 0) {
    // Only what is older than the retained buffer may go, even if a later fence passes meanwhile.
    const auto retained = newest_published(peer_, published);
    keep_from_ = retained ? retained->ticket : 0;
  }
  published_.assign(published.begin(), published.end());
  std::erase_if(published_, settle);
  free(unused, now);
  return fence_pending;
}

void Reclaimer::free(std::span<const SlotStates::Resting> unused, Instant now) {
  if (unused.empty()) {
    return;
  }
  peer_.leases().rearrange(now, [&](SlotWord held, SlotWord fence) {
    std::vector<std::uint32_t> slots;
    std::vector<std::uint32_t> jobs;
    for (const SlotStates::Resting& entry : unused) {
      if (peer_.states().claim(entry.slot, entry.word, held)) {
        slots.push_back(entry.slot);
        layout_.readers[entry.slot].all.clear();
        clear_keeps(layout_, entry.slot);
        if (!was_never_sent(layout_, entry.slot)) {
          jobs.push_back(entry.slot);
        }
      }
    }
    peer_.states().unlist({SlotState::published}, slots);
    count_ended(layout_, jobs, now);
    peer_.states().hand_over(slots, fence);
  });
}

}  // namespace baton::detail

#include "producer/jobs/broadcast.hpp"

#include "producer/jobs/accounting.hpp"
#include "shared/peer/fence/fence_memo.hpp"
#include "shared/protocol/keeps.hpp"

namespace baton::detail {

namespace {

/// A slot that was never sent, or that a dead producer held. It rests as published only until any
/// readers are done.
bool was_never_sent(const Layout& layout, std::uint32_t slot) {
  return layout.marks[slot].outcome.load() == Outcome::failed;
}

/// Leaves a `latest` subscription only its newest ready buffer, and those that are not ready yet.
void drop_superseded(Peer& peer, std::size_t subscription, Instant now) {
  const SlotStates states{peer.layout(), subscription};
  if (states.count_listed({SlotState::queued}) < 2) {
    return;
  }
  auto queued = states.resting({SlotState::queued});
  FenceMemo memo;
  std::erase_if(queued,
                [&](const SlotStates::Resting& entry) { return !memo.passed(peer, entry.word); });
  for (std::size_t older = 0; older + 1 < queued.size(); ++older) {
    drop_delivery(peer, subscription, queued[older], now, false);
  }
}

}  // namespace

void publish(const Layout& layout, Slots slots, SlotWord fence) {
  const std::uint32_t readers = layout.header.subscriptions.load();
  for (const std::uint32_t slot : slots) {
    layout.marks[slot].readers.store(readers, std::memory_order_relaxed);
    layout.marks[slot].late_readers.store(0, std::memory_order_relaxed);
  }
  for_each_subscription(layout, readers, [&](std::size_t index) {
    SlotStates{layout, index}.hand_over(slots, fence.in({SlotState::queued}));
  });
  SlotStates{layout}.hand_over(slots, fence.in({SlotState::published}));
}

bool drop_delivery(Peer& peer, std::size_t subscription, const SlotStates::Resting& queued,
                   Instant now, bool cancel) {
  const SlotStates states{peer.layout(), subscription};
  bool dropped = false;
  peer.rearrange(now, [&](SlotWord held, SlotWord fence) {
    dropped = states.seize(queued.slot, queued.word, held);
    if (dropped) {
      if (cancel && !was_never_sent(peer.layout(), queued.slot)) {
        peer.layout().marks[queued.slot].outcome.store(Outcome::cancelled);
      }
      peer.layout().subscriptions[subscription].missed.fetch_add(1);
      states.hand_over({&queued.slot, 1}, fence);
    }
  });
  return dropped;
}

void drop_unread(Peer& peer, Instant now) {
  // Long enough for a subscriber that keeps up, which a quick producer must not starve.
  constexpr std::chrono::milliseconds grace{100};
  const Layout& layout = peer.layout();
  const std::uint32_t subscriptions =
      layout.config().retain == 0 ? layout.header.subscriptions.load() : 0;
  for_each_subscription(layout, subscriptions, [&](std::size_t index) {
    if (layout.subscriptions[index].latest.load() == 0) {
      return;
    }
    for (const SlotStates::Resting& queued :
         SlotStates{layout, index}.resting({SlotState::queued})) {
      if (time_since(layout.records[queued.slot].submitted_ns.load(), now) > grace &&
          !is_unfinished(peer, queued.slot)) {
        drop_delivery(peer, index, queued, now, false);
      }
    }
  });
}

std::optional<SlotStates::Resting> newest_published(
    Peer& peer, std::span<const SlotStates::Resting> published) {
  const Layout& layout = peer.layout();
  std::optional<SlotStates::Resting> newest;
  std::uint64_t highest = 0;
  FenceMemo memo;
  for (const SlotStates::Resting& entry : published) {
    const std::uint64_t sequence = layout.records[entry.slot].sequence.load();
    if (sequence >= highest && !was_never_sent(layout, entry.slot) &&
        memo.passed(peer, entry.word) && peer.states().word(entry.slot) == entry.word) {
      highest = sequence;
      newest = {sequence, entry.word, entry.slot};
    }
  }
  return newest;
}

bool Reclaimer::reclaim(Instant now) {
  for_each_subscription(layout_, layout_.header.subscriptions.load(), [&](std::size_t index) {
    if (layout_.subscriptions[index].latest.load() != 0) {
      drop_superseded(peer_, index, now);
    }
  });
  bool fence_pending = false;
  std::array<FenceMemo, limits::subscriptions + 1> memos;
  const auto has_passed = [&](std::size_t memo, SlotWord fence) {
    const bool passed = memos[memo].passed(peer_, fence);
    fence_pending = fence_pending || !passed;
    return passed;
  };
  std::vector<SlotStates::Resting> unused;
  // Whether the entry is finished with: moved by another, or now noted as unused.
  const auto settle = [&](const SlotStates::Resting& entry) {
    if (peer_.states().word(entry.slot) != entry.word) {
      return true;
    }
    bool ended = has_passed(limits::subscriptions, entry.word) &&
                 (was_never_sent(layout_, entry.slot) ||
                  layout_.records[entry.slot].sequence.load() < keep_from_);
    for_each_subscription(
        layout_, ended ? layout_.marks[entry.slot].readers.load() : 0, [&](std::size_t index) {
          const SlotWord word = SlotStates{layout_, index}.word(entry.slot);
          ended = ended && (word.state == SlotState::free ||
                            (word.state == SlotState::done && has_passed(index, word)));
        });
    // Asked last, as a subscriber may begin a keep for as long as it has the buffer.
    ended = ended && keeps_have_ended(layout_, entry.slot, [&](SlotWord fence) {
              return has_passed(limits::subscriptions, fence);
            });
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
  peer_.rearrange(now, [&](SlotWord held, SlotWord fence) {
    std::vector<std::uint32_t> slots;
    std::vector<std::uint32_t> jobs;
    for (const SlotStates::Resting& entry : unused) {
      if (peer_.states().claim(entry.slot, entry.word, held)) {
        slots.push_back(entry.slot);
        layout_.marks[entry.slot].readers.store(0, std::memory_order_relaxed);
        clear_keeps(layout_, entry.slot);
        if (layout_.config().broadcast != 0 && !was_never_sent(layout_, entry.slot)) {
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

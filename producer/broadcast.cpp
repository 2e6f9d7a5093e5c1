#include "producer/broadcast.hpp"

#include "producer/accounts.hpp"

namespace baton::detail {

namespace {

/// Asks about each fence once, as a batch's slots share theirs.
class FenceMemo {
 public:
  bool passed(Seat& seat, SlotWord fence) {
    if (last_ != fence) {
      last_ = fence;
      passed_ = seat.passed(fence);
    }
    return passed_;
  }

 private:
  std::optional<SlotWord> last_;
  bool passed_ = false;
};

/// A slot that a dead producer held. It rests as published only until any readers are done.
bool is_wreck(const Layout& layout, std::uint32_t slot) {
  return layout.marks[slot].outcome.load() == Outcome::failed;
}

/// Leaves a `latest` subscription only its newest ready buffer, and those that are not ready yet.
void drop_superseded(Seat& seat, std::size_t subscription, Instant now) {
  const Board board{seat.layout(), subscription};
  if (board.count_listed({SlotState::queued}) < 2) {
    return;
  }
  auto queued = board.resting({SlotState::queued});
  FenceMemo memo;
  std::erase_if(queued,
                [&](const Board::Resting& entry) { return !memo.passed(seat, entry.word); });
  for (std::size_t older = 0; older + 1 < queued.size(); ++older) {
    drop_delivery(seat, subscription, queued[older], now, false);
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
    Board{layout, index}.hand_over(slots, fence.in({SlotState::queued}));
  });
  Board{layout}.hand_over(slots, fence.in({SlotState::published}));
}

bool drop_delivery(Seat& seat, std::size_t subscription, const Board::Resting& queued, Instant now,
                   bool cancel) {
  const Board board{seat.layout(), subscription};
  bool dropped = false;
  seat.rearrange(now, [&](SlotWord held, SlotWord fence) {
    dropped = board.seize(queued.slot, queued.word, held);
    if (dropped) {
      if (cancel && !is_wreck(seat.layout(), queued.slot)) {
        seat.layout().marks[queued.slot].outcome.store(Outcome::cancelled);
      }
      seat.layout().subscriptions[subscription].missed.fetch_add(1);
      board.hand_over({&queued.slot, 1}, fence);
    }
  });
  return dropped;
}

std::optional<Board::Resting> newest_published(Seat& seat,
                                               std::span<const Board::Resting> published) {
  const Layout& layout = seat.layout();
  std::optional<Board::Resting> newest;
  std::uint64_t highest = 0;
  FenceMemo memo;
  for (const Board::Resting& entry : published) {
    const std::uint64_t sequence = layout.records[entry.slot].sequence.load();
    if (sequence >= highest && !is_wreck(layout, entry.slot) && memo.passed(seat, entry.word) &&
        seat.board().word(entry.slot) == entry.word) {
      highest = sequence;
      newest = {sequence, entry.word, entry.slot};
    }
  }
  return newest;
}

bool reclaim_published(Seat& seat, Instant now) {
  const Layout& layout = seat.layout();
  for_each_subscription(layout, layout.header.subscriptions.load(), [&](std::size_t index) {
    if (layout.subscriptions[index].latest.load() != 0) {
      drop_superseded(seat, index, now);
    }
  });
  auto published = seat.board().resting({SlotState::published});
  // Only what is older than the retained buffer may go, even if a later fence passes meanwhile.
  std::uint64_t keep_from = UINT64_MAX;
  if (layout.rules().retain != 0) {
    const auto retained = newest_published(seat, published);
    keep_from = retained ? retained->ticket : 0;
  }
  bool fence_pending = false;
  std::array<FenceMemo, limits::subscriptions + 1> memos;
  const auto has_passed = [&](std::size_t memo, SlotWord fence) {
    const bool passed = memos[memo].passed(seat, fence);
    fence_pending = fence_pending || !passed;
    return passed;
  };
  std::erase_if(published, [&](const Board::Resting& entry) {
    bool unused = has_passed(limits::subscriptions, entry.word);
    unused = unused && (is_wreck(layout, entry.slot) ||
                        layout.records[entry.slot].sequence.load() < keep_from);
    for_each_subscription(
        layout, unused ? layout.marks[entry.slot].readers.load() : 0, [&](std::size_t index) {
          const SlotWord word = Board{layout, index}.word(entry.slot);
          unused = unused && (word.state == SlotState::free ||
                              (word.state == SlotState::done && has_passed(index, word)));
        });
    return !unused;
  });
  if (!published.empty()) {
    seat.rearrange(now, [&](SlotWord held, SlotWord fence) {
      std::vector<std::uint32_t> slots;
      for (const Board::Resting& entry : published) {
        if (seat.board().claim(entry.slot, entry.word, held)) {
          slots.push_back(entry.slot);
        }
      }
      seat.board().unlist({SlotState::published}, slots);
      std::vector<std::uint32_t> whole = slots;
      std::erase_if(whole, [&](std::uint32_t slot) { return is_wreck(layout, slot); });
      if (layout.rules().broadcast != 0) {
        count_ended(layout, whole, now);
      }
      for (const std::uint32_t slot : slots) {
        layout.marks[slot].readers.store(0, std::memory_order_relaxed);
      }
      seat.board().hand_over(slots, fence);
    });
  }
  return fence_pending;
}

}  // namespace baton::detail

#include "shared/peer/routing/broadcast.hpp"

#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

namespace baton::detail {

namespace {

class Broadcast final : public Routing {
 public:
  explicit Broadcast(Peer& peer)
      : peer_{peer}, layout_{peer.layout()}, missed_{layout_.most_slots()} {}

  void require_reader(Role role) const override {
    if (role != Role::subscriber) {
      fail(ErrorCode::invalid_argument, "it is a broadcast; attach a subscriber");
    }
  }

  void send(Slots slots, SlotWord fence) override {
    SubscriptionSet readers;
    readers.assign(layout_.header.subscriptions);
    for (const std::uint32_t slot : slots) {
      layout_.readers[slot].all.assign(readers);
      layout_.readers[slot].late.clear();
    }
    for_each_subscription(layout_, readers, [&](std::size_t index) {
      SlotStates{layout_, index}.hand_over(slots, fence.in({SlotState::queued}));
    });
    SlotStates{layout_}.hand_over(slots, fence.in({SlotState::published}));
  }

  [[nodiscard]] bool is_unfinished(std::uint32_t slot) const override {
    const SlotWord word = peer_.states().word(slot);
    if (word.state != SlotState::published) {
      return is_under_way(peer_, word);
    }
    // A buffer is unfinished until its fence has passed, as it would be lost if its publisher died.
    bool unfinished = !peer_.fences().passed(word);
    for_each_subscription(layout_, layout_.readers[slot].all, [&](std::size_t index) {
      unfinished = unfinished || (layout_.subscriptions[index].latest.load() == 0 &&
                                  is_under_way(peer_, SlotStates{layout_, index}.word(slot)));
    });
    return unfinished;
  }

  [[nodiscard]] std::vector<SlotStates::Resting> cancellable(
      std::uint8_t /*stage*/) const override {
    return peer_.states().resting({SlotState::published});
  }

  bool cancel(const SlotStates::Resting& buffer, Instant now) override {
    bool cancelled = false;
    for_each_subscription(layout_, layout_.readers[buffer.slot].all, [&](std::size_t index) {
      const SlotWord word = SlotStates{layout_, index}.word(buffer.slot);
      // While the buffer's own word is unchanged, the delivery is of this job and not of a
      // later one.
      if (word.state == SlotState::queued && peer_.states().word(buffer.slot) == buffer.word) {
        cancelled = drop_delivery(peer_, index, {0, word, buffer.slot}, now, true) || cancelled;
      }
    });
    return cancelled;
  }

  [[nodiscard]] bool may_drop(std::uint32_t slot) const override {
    // A producer may drop its own buffers, and those of a dead publisher, which would otherwise
    // hold up its replacement.
    if (const PeerIndex origin = layout_.marks[slot].origin.load();
        origin != peer_.index() && origin != monitor_index) {
      return false;
    }
    // Dropping frees no slot if the buffer is retained, or someone is reading it.
    bool unread = peer_.fences().passed(peer_.states().word(slot)) &&
                  keeps_have_ended(layout_, slot,
                                   [this](SlotWord fence) { return peer_.fences().passed(fence); });
    for_each_subscription(layout_, layout_.readers[slot].all, [&](std::size_t index) {
      const SlotWord word = SlotStates{layout_, index}.word(slot);
      unread = unread && word.state != SlotState::working &&
               (word.state != SlotState::done || peer_.fences().passed(word));
    });
    if (unread && layout_.config().retain != 0) {
      const auto retained = newest_published(peer_, cancellable(0));
      return retained && layout_.records[slot].sequence.load() < retained->ticket;
    }
    return unread;
  }

  void finish(Slots slots, SlotWord fence) override {
    peer_.states().hand_over(slots, fence.in({SlotState::done}));
  }

  // Only a retained buffer can reach a subscription after a newer one, or twice.
  [[nodiscard]] bool is_repeat(std::uint32_t slot) const override {
    return layout_.readers[slot].late.contains(peer_.lane_index()) &&
           layout_.records[slot].sequence.load() < subscription().taken_up_to.load();
  }

  void note_skipped(std::uint32_t slot) override {
    if (!is_repeat(slot)) {
      subscription().missed.fetch_add(1);
    }
  }

  void note_received(Slots slots) override {
    for (const std::uint32_t slot : slots) {
      missed_[slot] = 0;
    }
    const std::uint64_t missed = subscription().missed.load();
    missed_[slots.front()] =
        missed - std::min(missed, raise_to(subscription().missed_reported, missed));
    raise_to(subscription().taken_up_to, layout_.records[slots.back()].sequence.load() + 1);
  }

  [[nodiscard]] std::uint64_t missed_before(std::uint32_t slot) const override {
    return missed_[slot];
  }

 private:
  [[nodiscard]] SubscriptionRecord& subscription() const {
    return layout_.subscriptions[peer_.lane_index()];
  }

  Peer& peer_;
  const Layout& layout_;
  ZeroedArray<std::uint64_t> missed_;  ///< By slot. Only the slot's holder touches its entry.
};

}  // namespace

std::unique_ptr<Routing> make_broadcast(Peer& peer) { return std::make_unique<Broadcast>(peer); }

void require_weights(const Segment& segment) {
  const ChannelConfig& config = segment.layout().config();
  if (config.retain == 0 || config.max_producers != 1 || config.slot_bytes != 0) {
    fail(ErrorCode::invalid_argument, "channel \"", segment.name(),
         "\" keeps no weights; share them under another name, or serve it with --weights");
  }
}

bool drop_delivery(Peer& peer, std::size_t subscription, const SlotStates::Resting& queued,
                   Instant now, bool cancel) {
  const SlotStates states{peer.layout(), subscription};
  bool dropped = false;
  peer.leases().rearrange(now, [&](SlotWord held, SlotWord fence) {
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

std::optional<SlotStates::Resting> newest_published(
    Peer& peer, std::span<const SlotStates::Resting> published) {
  const Layout& layout = peer.layout();
  std::optional<SlotStates::Resting> newest;
  std::uint64_t highest = 0;
  FenceMemo memo;
  for (const SlotStates::Resting& entry : published) {
    const std::uint64_t sequence = layout.records[entry.slot].sequence.load();
    if (sequence >= highest && !was_never_sent(layout, entry.slot) &&
        memo.passed(peer.fences(), entry.word) && peer.states().word(entry.slot) == entry.word) {
      highest = sequence;
      newest = {sequence, entry.word, entry.slot};
    }
  }
  return newest;
}

}  // namespace baton::detail

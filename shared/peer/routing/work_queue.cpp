#include "shared/peer/routing/work_queue.hpp"

#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

namespace baton::detail {

namespace {

class WorkQueue final : public Routing {
 public:
  explicit WorkQueue(Peer& peer) : peer_{peer}, layout_{peer.layout()} {}

  void require_reader(Role role) const override {
    if (role != Role::consumer) {
      fail(ErrorCode::invalid_argument, "it is no broadcast; attach a consumer");
    }
  }

  void send(Slots slots, SlotWord fence) override {
    peer_.states().hand_over(slots, fence.in({SlotState::queued}));
  }

  [[nodiscard]] bool is_unfinished(std::uint32_t slot) const override {
    return is_under_way(peer_, peer_.states().word(slot));
  }

  [[nodiscard]] std::vector<SlotStates::Resting> cancellable(std::uint8_t stage) const override {
    return peer_.states().resting({SlotState::queued, stage});
  }

  bool cancel(const SlotStates::Resting& job, Instant now) override {
    bool cancelled = false;
    // A lost job cannot be cancelled: a consumer must receive the loss, and then quarantine the
    // slot.
    if (layout_.marks[job.slot].outcome.load() == Outcome::lost) {
      return false;
    }
    peer_.leases().rearrange(now, [&](SlotWord held, SlotWord passed) {
      cancelled = peer_.states().seize(job.slot, job.word, held);
      if (cancelled) {
        layout_.marks[job.slot].outcome.store(Outcome::cancelled);
        // Earlier work on the slot may still run, so its fence stays.
        const SlotWord fence = job.word.event == no_event ? passed : job.word;
        peer_.states().hand_over({&job.slot, 1},
                                 fence.in({SlotState::done, layout_.collector_of(job.slot)}));
      }
    });
    return cancelled;
  }

  [[nodiscard]] bool may_drop(std::uint32_t slot) const override {
    return layout_.marks[slot].origin.load() == peer_.index();
  }

  [[nodiscard]] bool all_slots_are_kept() const override {
    return peer_.states().count_listed({SlotState::published}) == layout_.most_slots();
  }

  void finish(Slots slots, SlotWord fence) override {
    const auto destination = [&](std::uint32_t slot) {
      const bool goes_on =
          peer_.lane_index() + 1U < layout_.config().stages &&
          layout_.marks[slot].outcome.load(std::memory_order_relaxed) == Outcome::done;
      return goes_on ? LaneId{SlotState::queued, static_cast<std::uint8_t>(peer_.lane_index() + 1)}
                     : LaneId{SlotState::done, layout_.collector_of(slot)};
    };
    for (const std::uint32_t slot : slots) {
      layout_.marks[slot].consumer_pid.store(pid_, std::memory_order_relaxed);
    }
    std::vector<std::uint32_t> sorted;
    if (!std::ranges::is_sorted(slots, {}, destination)) {
      sorted.assign(slots.begin(), slots.end());
      std::ranges::stable_sort(sorted, {}, destination);
      slots = sorted;
    }
    while (!slots.empty()) {
      const LaneId lane = destination(slots.front());
      const auto count = static_cast<std::size_t>(
          std::ranges::upper_bound(slots, lane, {}, destination) - slots.begin());
      peer_.states().hand_over(slots.first(count), fence.in(lane));
      slots = slots.subspan(count);
    }
  }

 private:
  Peer& peer_;
  const Layout& layout_;
  int pid_ = getpid();
};

}  // namespace

std::unique_ptr<Routing> make_work_queue(Peer& peer) { return std::make_unique<WorkQueue>(peer); }

}  // namespace baton::detail

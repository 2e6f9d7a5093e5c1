#include "producer/jobs/result_queue.hpp"

#include "producer/jobs/accounting.hpp"

namespace baton::detail {

ResultQueue::ResultQueue(Peer& peer, PeerIndex collector, bool ordered)
    : peer_{peer},
      collector_{collector},
      ordered_{ordered},
      done_{peer.fences().reader(peer.states(), {SlotState::done, collector})},
      lost_{peer.fences().reader(peer.states(), {SlotState::lost, collector})} {}

void ResultQueue::expect(Slots slots) {
  outstanding_.fetch_add(slots.size());
  if (ordered_) {
    const std::lock_guard lock{mutex_};
    order_.insert(order_.end(), slots.begin(), slots.end());
  }
}

RawLease ResultQueue::take(std::size_t most, Stream stream, Instant now) {
  std::unique_lock lock{mutex_};
  RawLease lease = ordered_ ? take_in_order(most, stream, now) : take_any(most, stream, now);
  lock.unlock();
  if (lease.peer() != nullptr) {
    count_ended(peer_.layout(), lease.slots(), now);
    outstanding_.fetch_sub(lease.slots().size());
  }
  return lease;
}

bool ResultQueue::has_result() {
  const std::lock_guard lock{mutex_};
  return ordered_ ? !ready_in_order(1).empty() : ready_lane(1) != nullptr;
}

LaneReader* ResultQueue::ready_lane(std::size_t most) {
  LaneReader* const lane = lost_.look(most) ? &lost_ : done_.look(most) ? &done_ : nullptr;
  fence_pending_.store(done_.fence_pending(), std::memory_order_relaxed);
  return lane;
}

RawLease ResultQueue::take_any(std::size_t most, Stream stream, Instant now) {
  LaneReader* const lane = ready_lane(most);
  if (lane == nullptr) {
    return {};
  }
  const bool lost = lane == &lost_;
  return peer_.leases().take(lost ? LeaseKind::lost_result : LeaseKind::result, stream, now,
                             [&](SlotWord held) { return lane->claim(most, held); });
}

std::vector<SlotWord> ResultQueue::ready_in_order(std::size_t most) {
  const SlotStates& states = peer_.states();
  std::vector<SlotWord> words;
  FenceMemo memo;
  bool pending = false;
  while (words.size() < std::min(most, order_.size())) {
    const SlotWord word = states.word(order_[words.size()]);
    if (words.empty() ? word.state != SlotState::done && word.state != SlotState::lost
                      : word.state != words.front().state) {
      break;
    }
    pending = !memo.passed(peer_.fences(), word);
    if (pending) {
      break;
    }
    words.push_back(word);
  }
  fence_pending_.store(pending, std::memory_order_relaxed);
  return words;
}

RawLease ResultQueue::take_in_order(std::size_t most, Stream stream, Instant now) {
  const SlotStates& states = peer_.states();
  const std::vector<SlotWord> words = ready_in_order(most);
  if (words.empty()) {
    return {};
  }
  std::vector<std::uint32_t> slots;
  const bool lost = words.front().state == SlotState::lost;
  return peer_.leases().take(
      lost ? LeaseKind::lost_result : LeaseKind::result, stream, now, [&](SlotWord held) {
        for (;
             slots.size() < words.size() && states.claim(order_.front(), words[slots.size()], held);
             order_.pop_front()) {
          slots.push_back(order_.front());
        }
        states.unlist(words.front().lane(), slots);
        return Slots{slots};
      });
}

void ResultQueue::discard(Instant now) {
  // Two passes, as one lease has either lost jobs or other results, never both.
  for (int kind = 0; kind < 2; ++kind) {
    RawLease lease = take(limits::slots, nullptr, now);
    if (lease.peer() == nullptr) {
      return;
    }
    peer_.leases().release(lease, {});
  }
}

}  // namespace baton::detail

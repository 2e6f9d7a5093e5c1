#include "producer/send/allocator.hpp"

#include <numeric>

#include "shared/peer/routing/broadcast.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr auto window_life = 100ms;
constexpr auto longest_job = 5000ms;

}  // namespace

/// Header::window, unpacked.
struct Allocator::Window {
  static constexpr std::uint64_t time_mask = (std::uint64_t{1} << 23) - 1;

  std::uint8_t peer = 0;
  std::uint32_t first = 0;
  std::uint32_t count = 0;
  std::uint64_t packed = 0;

  static std::uint64_t time_bits(Instant now) {
    return to_nanoseconds(now) / 1'000'000 & time_mask;
  }

  [[nodiscard]] std::uint64_t pack(Instant now) const {
    return std::uint64_t{peer} << 56 | std::uint64_t{first} << 40 | std::uint64_t{count} << 23 |
           time_bits(now);
  }
};

Allocator::Allocator(Peer& peer)
    : peer_{peer},
      layout_{peer.layout()},
      free_{peer.fences().reader(peer.states(), {SlotState::free})},
      unwanted_{peer, owner_index, false},
      reclaimer_{peer},
      quota_{peer} {}

Allocator::Attempt Allocator::take_singles(std::size_t most, Stream stream, Instant now) {
  const std::lock_guard lock{mutex_};
  const bool short_of_room = free_.ready() < most || !quota_.covers(most);
  const bool ending = short_of_room && sweep(now);
  most = std::min({most, quota_.allowance(most, now), quota_.room_in_queue(most)});
  if (most == 0) {
    return {{}, Obstacle::share, ending};
  }
  RawLease lease;
  if (free_.look(most)) {
    const Window window = live_window(now);
    lease = peer_.leases().take(LeaseKind::unsent, stream, now, [&](SlotWord held) {
      return free_.claim(most, held, window.first, window.first + window.count);
    });
  }
  if (lease.peer() != nullptr) {
    return admit(std::move(lease));
  }
  return {{},
          free_.fence_pending() ? Obstacle::freeing : Obstacle::full,
          ending || free_.fence_pending()};
}

Allocator::Attempt Allocator::take_span(std::uint32_t span, bool insist, Stream stream,
                                        Instant now) {
  const std::lock_guard lock{mutex_};
  const bool ending = sweep(now);
  // An item larger than an equal share may go alone.
  const std::size_t needed = std::min<std::size_t>(span, quota_.size());
  if (quota_.allowance(needed, now) < needed || quota_.room_in_queue(1) == 0) {
    return {{}, Obstacle::share, ending};
  }
  bool fence_pending = false;
  Window window = live_window(now);
  const bool own_window = window.peer == peer_.index() && window.count == span;
  if (const auto head = find_run(span, own_window ? Window{} : window, fence_pending)) {
    if (RawLease lease = claim_run(*head, span, stream, now); lease.peer() != nullptr) {
      if (own_window && layout_.header.window.compare_exchange_strong(window.packed, 0)) {
        wakeup().notify();
      }
      insisted_at_ = {};
      review_at_ = {};
      return admit(std::move(lease));
    }
  }
  if (!fence_pending) {
    drop_unread(peer_, now);
  }
  if (insist) {
    claim_window(span, window, now);
  }
  return {{}, fence_pending ? Obstacle::freeing : Obstacle::full, ending || fence_pending};
}

std::size_t Allocator::admit_again(Slots results, Instant now) {
  const std::lock_guard lock{mutex_};
  const auto hold_as = [&](Slots slots, SlotState state) {
    peer_.leases().rearrange(now, [&](SlotWord held, SlotWord) {
      for (const std::uint32_t slot : slots) {
        peer_.states().set(slot, held.in({state}));
      }
    });
  };
  for (;;) {
    const Slots first = results.first(quota_.room_in_queue(results.size()));
    if (first.empty() && quota_.is_blocked_by_own_slots()) {
      layout_.header.admitted.fetch_add(1);
      return 1;
    }
    hold_as(first, SlotState::writing);
    if (first.empty() || quota_.admit(first.size())) {
      return first.size();
    }
    hold_as(first, SlotState::reading);
  }
}

bool Allocator::sweep(Instant now) {
  if (layout_.config().results == 0) {
    unwanted_.discard(now);
  }
  const bool reading =
      peer_.states().count_listed({SlotState::published}) != 0 && reclaimer_.reclaim(now);
  return reading || unwanted_.fence_pending();
}

Allocator::Window Allocator::live_window(Instant now) const {
  std::uint64_t packed = layout_.header.window.load();
  // The holder may have read the clock a little after we did.
  const std::uint64_t age = (Window::time_bits(now + window_life) - packed) & Window::time_mask;
  if (packed == 0 || age > static_cast<std::uint64_t>(2 * window_life.count())) {
    return {.packed = packed};
  }
  return {static_cast<std::uint8_t>(packed >> 56), static_cast<std::uint16_t>(packed >> 40),
          static_cast<std::uint32_t>(packed >> 23 & 0x1ffff), packed};
}

std::optional<std::uint32_t> Allocator::find_run(std::uint32_t span, const Window& avoid,
                                                 bool& fence_pending) {
  FenceMemo memo;
  const auto is_free = [&](std::uint32_t slot) {
    const SlotWord word = peer_.states().word(slot);
    if (word.state != SlotState::free || slot - avoid.first < avoid.count) {
      return false;
    }
    const bool passed = memo.passed(peer_.fences(), word);
    fence_pending = fence_pending || !passed;
    return passed;
  };
  // From where the last item ended, then from the start. Each candidate is checked from its far
  // end, so that one taken slot config out many starts.
  for (const std::uint32_t start : {next_run_, 0U}) {
    for (std::uint32_t head = start; head + span <= layout_.slots();) {
      std::uint32_t end = head + span;
      while (end > head && is_free(end - 1)) {
        --end;
      }
      if (end == head) {
        return head;
      }
      head = end;
    }
  }
  return std::nullopt;
}

RawLease Allocator::claim_run(std::uint32_t head, std::uint32_t span, Stream stream, Instant now) {
  const SlotStates& states = peer_.states();
  std::vector<std::uint32_t> slots(span);
  std::iota(slots.begin(), slots.end(), head);
  std::vector<SlotWord> words;
  FenceMemo memo;
  for (const std::uint32_t slot : slots) {
    const SlotWord word = states.word(slot);
    if (word.state != SlotState::free || !memo.passed(peer_.fences(), word)) {
      return {};
    }
    words.push_back(word);
  }
  std::size_t claimed = 0;
  RawLease lease = peer_.leases().take(LeaseKind::unsent, stream, now, [&](SlotWord held) {
    if (!states.claim(head, words.front(), held)) {
      return Slots{};
    }
    layout_.marks[head].tails.store(static_cast<std::uint16_t>(span - 1));
    for (claimed = 1;
         claimed < span && states.claim(slots[claimed], words[claimed], SlotWord::tail_of(head));) {
      ++claimed;
    }
    states.unlist({SlotState::free}, Slots{slots}.first(claimed));
    return Slots{slots}.first(1);
  });
  if (claimed != 0 && claimed < span) {
    peer_.leases().release(lease, {});
  }
  next_run_ = head + span;
  return lease;
}

void Allocator::claim_window(std::uint32_t span, Window current, Instant now) {
  // A caller that times out and asks again at once keeps its place in line.
  Counter& since = peer_.record().waiting;
  if (now - std::exchange(insisted_at_, now) > window_life) {
    since.store(to_nanoseconds(now));
  }
  const bool own = current.count != 0 && current.peer == peer_.index();
  if (own ? current.count > span
          : current.count != 0 && current.peer < layout_.peers.size() &&
                layout_.peers[current.peer].waiting.load() <= since.load()) {
    return;
  }
  const bool kept = own && current.count == span;
  const bool reviews = now >= review_at_;
  review_at_ = reviews ? now + window_life / 2 : review_at_;
  const auto first =
      reviews ? best_window(span, now) : (kept ? std::optional{current.first} : std::nullopt);
  if (first || own) {
    layout_.header.window.compare_exchange_strong(
        current.packed, first ? Window{peer_.index(), *first, span}.pack(now) : 0);
  }
}

std::optional<std::uint32_t> Allocator::best_window(std::uint32_t span, Instant now) const {
  // Jobs in flight will end. A slot that has long been held may not, as its holder may be stopped
  // or itself be waiting for a slot in the window.
  const auto retained =
      layout_.config().retain != 0
          ? newest_published(peer_, peer_.states().resting({SlotState::published}))
          : std::nullopt;
  constexpr std::uint64_t staying = limits::slots + 1;
  std::vector<std::uint64_t> cost_before{0};
  std::uint64_t cost = 0;
  for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
    const SlotWord word = peer_.states().word(slot);
    const Timeout usual_hold = word.state == SlotState::working ? longest_job : window_life;
    const bool stays = word.state == SlotState::quarantined ||
                       (retained && retained->slot == slot) ||
                       (!is_resting(word.state) && SlotStates::held_for(word, now) > usual_hold);
    if (word.state != SlotState::tail) {
      cost = stays ? staying : (word.state == SlotState::free ? 0 : 1);
    }
    cost_before.push_back(cost_before.back() + cost);
  }
  std::optional<std::uint32_t> best;
  std::uint64_t lowest = staying;
  for (std::uint32_t first = 0; first + span <= layout_.slots(); ++first) {
    if (cost_before[first + span] - cost_before[first] < lowest) {
      lowest = cost_before[first + span] - cost_before[first];
      best = first;
    }
  }
  return best;
}

Allocator::Attempt Allocator::admit(RawLease lease) {
  if (!quota_.admit(lease.slots().size())) {
    peer_.leases().release(lease, {});
    return {{}, Obstacle::outrun};
  }
  for (const std::uint32_t slot : lease.slots()) {
    SlotRecord& record = layout_.records[slot];
    record.tag.store(0, std::memory_order_relaxed);
    record.retries_allowed.store(0, std::memory_order_relaxed);
    record.user_size = 0;
    record.reply_size = 0;
    record.description_size = 0;
    record.tensor.described = 0;
    const WriteView view{{&peer_, slot}};
    view.set_deadline(Timeout{layout_.config().job_deadline_ns});
    view.set_expiry(Timeout{layout_.config().job_expiry_ns});
  }
  quota_.note_acquired(lease.slots());
  return {std::move(lease), Obstacle::none};
}

}  // namespace baton::detail

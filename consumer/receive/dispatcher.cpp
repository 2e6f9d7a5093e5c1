#include "consumer/receive/dispatcher.hpp"

#include <algorithm>

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a consumer may take to wake up and use its turn.
constexpr Timeout turn_grace = 2ms;
/// At this pace a consumer launches about as fast as the GPU runs, and help would only add
/// switches.
constexpr std::uint64_t brisk_jobs_per_switch = 10;
/// How long after the last job the standby keeps looking by itself.
constexpr Timeout standby_vigil = 5ms;

}  // namespace

Dispatcher::Dispatcher(Seat& seat, std::size_t max_held, bool latest)
    : seat_{seat},
      lane_{seat.board().lane(seat.queue())},
      reader_{seat.reader(seat.board(), seat.queue())},
      max_held_{max_held},
      even_{seat.segment().dispatch() == Dispatch::even},
      latest_{latest},
      switch_cost_{seat.device().traits().switch_cost},
      served_at_{seat.index()} {
  if (seat.layout().delivers_in_order()) {
    reader_.keep_order([&seat](std::uint8_t peer) {
      return peer == warden_seat ||
             (peer != owner_seat && !seat.segment().file().is_locked(seat_lock(peer)));
    });
  }
}

Dispatcher::Advice Dispatcher::advise(std::size_t wanted, Timeout linger, Instant now) {
  const std::uint32_t rings = lane_.bell.rings();
  const std::uint32_t recalls = lane_.reserve_bell.rings();
  const auto wait = [&](Awaiting what) { return Advice{0, what, lane_.bell, rings}; };

  wanted = std::min(wanted, max_held_ - std::min(seat_.held(), max_held_));
  if (wanted == 0) {
    withdraw();
    return wait(Awaiting::fence);
  }
  if (Counter& waiting = seat_.record().waiting; even_ && waiting.load() != served_at_) {
    waiting.store(served_at_);
  }
  if (reader_.look(latest_ ? limits::slots : wanted)) {
    if (reader_.ready() < wanted && linger > 0s) {
      lingering_since_ = lingering_since_.value_or(now);
      if (now - *lingering_since_ < linger) {
        return wait(linger - (now - *lingering_since_) < 1ms ? Awaiting::moment : Awaiting::fence);
      }
    }
    if (even_ ? holds_back_for_turn(now) : holds_back_for_last(now)) {
      return wait(Awaiting::moment);
    }
    // Until its jobs have been timed, a consumer cannot know that they are light. One that
    // lingers has asked for full batches.
    const bool shares =
        linger <= 0s && (even_ || seat_.service_time() == forever || work_is_heavy());
    return {shares && wanted > 1 ? std::min(wanted, fair_share()) : wanted, Awaiting::moment,
            lane_.bell, rings};
  }
  lingering_since_.reset();
  holding_back_since_.reset();
  if (even_ || !is_understudy()) {
    return wait(reader_.fence_pending() || seat_.fence_pending() ? Awaiting::fence
                                                                 : Awaiting::bell);
  }
  if (!becomes_standby()) {
    return {0, Awaiting::recall, lane_.reserve_bell, recalls};
  }
  if (std::exchange(rings_seen_, rings) != rings) {
    rang_at_ = now;
  }
  const bool busy = reader_.fence_pending() || now - rang_at_ < standby_vigil;
  return wait(busy ? Awaiting::backlog : Awaiting::recall);
}

Hold Dispatcher::take(std::size_t count, Stream stream, Instant now) {
  const HoldKind kind = seat_.role() == Role::subscriber ? HoldKind::sample : HoldKind::job;
  Hold hold = seat_.take(kind, stream, now, [&](SlotWord held) {
    return reader_.claim(latest_ ? limits::slots : count, held);
  });
  if (hold.seat() != nullptr) {
    served_at_ = to_nanoseconds(now);
    if (seat_.rules().max_queued != 0) {
      seat_.board().lane({SlotState::free}).bell.ring();
    }
    if (!even_ && lane_.last_seat.load() != seat_.index()) {
      lane_.last_seat.store(seat_.index());
      // Whoever stood by was this consumer, or did not do its job: elect another.
      lane_.standby_seat.store(0);
      lane_.reserve_bell.ring();
    }
  }
  return hold;
}

void Dispatcher::withdraw() {
  lingering_since_.reset();
  if (even_) {
    seat_.record().waiting.store(0);
    holding_back_since_.reset();
  } else if (std::uint32_t self = seat_.index();
             lane_.standby_seat.load() == self &&
             lane_.standby_seat.compare_exchange_strong(self, 0)) {
    lane_.reserve_bell.ring();
  }
}

bool Dispatcher::work_is_heavy() const {
  // Spreading a batch over N consumers saves at most its own time, and costs N switches.
  const Timeout service = seat_.service_time();
  return service != forever && service > switch_cost_ * (lane_.consumers.load() + 1L);
}

std::size_t Dispatcher::fair_share() const {
  const Layout& layout = seat_.layout();
  std::size_t jobs = seat_.board().count_listed(seat_.queue());
  std::size_t consumers = 0;
  for (std::size_t seat = owner_seat + 1; seat < layout.seats_used(); ++seat) {
    if (is_colleague(layout.seats[seat])) {
      ++consumers;
      // Slow jobs are shared out from the queue alone: the shares then shrink as it empties, and
      // the consumers finish together.
      jobs += even_ ? layout.seats[seat].held.load(std::memory_order_relaxed) : 0;
    }
  }
  return std::max<std::size_t>(1, (jobs + consumers - 1) / std::max<std::size_t>(consumers, 1));
}

bool Dispatcher::holds_back_for_turn(Instant now) {
  const Layout& layout = seat_.layout();
  Counter* first = nullptr;
  std::uint64_t earliest = served_at_;
  for (std::size_t seat = owner_seat + 1; seat < layout.seats_used(); ++seat) {
    Counter& waiting = layout.seats[seat].waiting;
    if (const std::uint64_t since = waiting.load();
        since != 0 && since < earliest && is_colleague(layout.seats[seat])) {
      earliest = since;
      first = &waiting;
    }
  }
  if (first == nullptr) {
    return false;
  }
  if (std::exchange(held_back_for_, earliest) != earliest || !holding_back_since_) {
    holding_back_since_ = now;
  } else if (now - *holding_back_since_ > turn_grace) {
    // It may be stopped. If not, it rejoins the line when it next looks.
    first->compare_exchange_strong(earliest, 0);
  }
  return true;
}

bool Dispatcher::holds_back_for_last(Instant now) {
  if (!is_understudy()) {
    return false;
  }
  const auto seats = seat_.layout().seats;
  const std::uint64_t done = seats[lane_.last_seat.load() % seats.size()].jobs.load();
  if (!holding_back_since_ || done - held_back_for_ >= brisk_jobs_per_switch) {
    holding_back_since_ = now;
    held_back_for_ = done;
  }
  return now - *holding_back_since_ < switch_cost_;
}

bool Dispatcher::is_understudy() const {
  const std::uint32_t last = lane_.last_seat.load();
  return last != 0 && last != seat_.index() && !work_is_heavy();
}

bool Dispatcher::is_colleague(const SeatRecord& peer) const {
  return peer.state.load() == SeatState::serving && peer.request.role == seat_.role() &&
         peer.place.load() == seat_.place();
}

bool Dispatcher::becomes_standby() {
  std::uint32_t standby = lane_.standby_seat.load();
  return standby == seat_.index() ||
         (standby == 0 && lane_.standby_seat.compare_exchange_strong(standby, seat_.index()));
}

}  // namespace baton::detail

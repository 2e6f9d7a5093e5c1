#include "consumer/receive/dispatcher.hpp"

#include <algorithm>

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a consumer may take to wake up and use its turn.
constexpr Timeout turn_grace = 2ms;
/// At this pace a consumer launches about as fast as the GPU runs, and help would only add
/// switches.
constexpr std::uint64_t fast_jobs_per_switch = 10;
/// Streams that need less than this are not worth sharing out: a nap could cost as much.
constexpr Timeout least_heavy_stream_time = 1ms;
/// How long after the last job the standby keeps looking by itself.
constexpr Timeout standby_poll_time = 5ms;

}  // namespace

Dispatcher::Dispatcher(Peer& peer, std::size_t max_held, bool latest)
    : peer_{peer},
      lane_{peer.states().lane(peer.queue())},
      reader_{peer.fences().reader(peer.states(), peer.queue())},
      max_held_{max_held},
      even_{peer.segment().dispatch() == Dispatch::even},
      latest_{latest},
      served_at_{peer.index()} {
  if (peer.layout().delivers_in_order()) {
    reader_.keep_order([&peer](PeerIndex other) {
      return other == monitor_index ||
             (other != owner_index && !peer.segment().file().is_locked(peer_lock(other)));
    });
  }
}

std::size_t Dispatcher::advise(std::size_t wanted, Timeout linger, Instant now, Retry& retry) {
  const std::uint32_t seen = lane_.wakeup.count();
  const std::uint32_t idle_seen = lane_.idle_wakeup.count();
  retry.watch(lane_.wakeup, seen);
  const auto wait = [&](Awaiting what) {
    retry.after(what);
    // Ready jobs are worth the moment that it takes to learn whose they are.
    retry.overrun_if(what == Awaiting::moment ||
                     (lingering_since_ && now - *lingering_since_ < linger));
    return std::size_t{0};
  };

  wanted = std::min(wanted, room());
  if (wanted == 0) {
    withdraw();
    return wait(Awaiting::fence);
  }
  join_line();
  if (reader_.look(latest_ ? limits::slots : wanted)) {
    if (reader_.ready() < wanted && linger > 0s) {
      lingering_since_ = lingering_since_.value_or(now);
      if (now - *lingering_since_ < linger) {
        return wait(linger - (now - *lingering_since_) < 1ms ? Awaiting::moment : Awaiting::fence);
      }
    }
    if (even_ ? holds_back_for_turn(now) : holds_back_for_last(now) || holds_back_for_idle(now)) {
      return wait(Awaiting::moment);
    }
    // Until its jobs have been timed, a consumer cannot know that they are light. One that
    // lingers has asked for full batches.
    const bool shares =
        linger <= 0s && (even_ || peer_.leases().hold_time() == forever || work_is_heavy());
    wait(Awaiting::moment);  // In case others take these jobs first.
    return shares && wanted > 1 ? std::min(wanted, fair_share()) : wanted;
  }
  lingering_since_.reset();
  holding_back_since_.reset();
  if (even_ || !defers_to_last()) {
    return wait(what_could_bring_a_job());
  }
  if (!becomes_standby()) {
    retry.watch(lane_.idle_wakeup, idle_seen);
    return wait(Awaiting::idle);
  }
  if (std::exchange(count_seen_, seen) != seen) {
    notified_at_ = now;
  }
  const bool busy = reader_.fence_pending() || now - notified_at_ < standby_poll_time;
  return wait(busy ? Awaiting::backlog : Awaiting::idle);
}

bool Dispatcher::has_job(Retry& retry) {
  retry.watch(lane_.wakeup);
  if (room() == 0) {
    retry.after(Awaiting::fence);
    return false;
  }
  if (reader_.look(1)) {
    return true;
  }
  join_line();
  retry.after(what_could_bring_a_job());
  return false;
}

std::size_t Dispatcher::room() const {
  return max_held_ - std::min(peer_.leases().held(), max_held_);
}

void Dispatcher::join_line() {
  if (Counter& waiting = peer_.record().waiting; even_ && waiting.load() != served_at_) {
    waiting.store(served_at_);
  }
}

Awaiting Dispatcher::what_could_bring_a_job() const {
  return reader_.fence_pending() || peer_.fences().pending() ? Awaiting::fence : Awaiting::wakeup;
}

RawLease Dispatcher::take(std::size_t count, Stream stream, Instant now) {
  const LeaseKind kind = peer_.role() == Role::subscriber ? LeaseKind::sample : LeaseKind::job;
  RawLease lease = peer_.leases().take(kind, stream, now, [&](SlotWord held) {
    return reader_.claim(latest_ ? limits::slots : count, held);
  });
  if (lease.peer() != nullptr) {
    served_at_ = to_nanoseconds(now);
    if (peer_.fences().stream_time() >= least_heavy_stream_time) {
      holding_back_since_.reset();
    }
    if (peer_.config().max_queued != 0) {
      peer_.states().lane({SlotState::free}).wakeup.notify();
    }
    if (!even_ && lane_.last_peer.load() != peer_.index()) {
      lane_.last_peer.store(peer_.index());
      // Whoever stood by was this consumer, or did not do its job: elect another.
      lane_.standby_peer.store(0);
      lane_.idle_wakeup.notify();
    }
  }
  return lease;
}

void Dispatcher::withdraw() {
  lingering_since_.reset();
  if (even_) {
    peer_.record().waiting.store(0);
    holding_back_since_.reset();
  } else if (std::uint32_t self = peer_.index();
             lane_.standby_peer.load() == self &&
             lane_.standby_peer.compare_exchange_strong(self, 0)) {
    lane_.idle_wakeup.notify();
  }
}

Timeout Dispatcher::cost_of_spreading() const {
  // Spreading a batch over N consumers saves at most its own time, and costs N switches.
  return peer_.mapping().traits().switch_cost * (lane_.consumers.load() + 1L);
}

bool Dispatcher::work_is_heavy() const {
  const Timeout on_host = peer_.leases().hold_time();
  return (on_host != forever && on_host > cost_of_spreading()) ||
         streams_would_gain([](const PeerRecord&) { return true; });
}

template <class Test>
bool Dispatcher::streams_would_gain(Test helper_fits) const {
  const Timeout on_streams = peer_.fences().stream_time();
  if (on_streams < least_heavy_stream_time || on_streams < cost_of_spreading()) {
    return false;
  }
  const Device::Traits& own = peer_.mapping().traits();
  const Layout& layout = peer_.layout();
  return std::ranges::any_of(layout.peers.first(layout.peers_used()), [&](const PeerRecord& other) {
    // Without MPS, two processes' kernels on one GPU only take turns, and each turn costs a switch.
    const bool overlaps = own.gpu_tag == 0 || own.mps || other.gpu_tag.load() != own.gpu_tag;
    return &other != &peer_.record() && shares_queue(other) && overlaps && helper_fits(other);
  });
}

std::size_t Dispatcher::fair_share() const {
  const Layout& layout = peer_.layout();
  std::size_t jobs = peer_.states().count_listed(peer_.queue());
  std::size_t consumers = 0;
  for (std::size_t peer = owner_index + 1; peer < layout.peers_used(); ++peer) {
    if (shares_queue(layout.peers[peer])) {
      ++consumers;
      // Slow jobs are shared out from the queue alone: the shares then shrink as it empties, and
      // the consumers finish together.
      jobs += even_ ? layout.peers[peer].held.load(std::memory_order_relaxed) : 0;
    }
  }
  return std::max<std::size_t>(1, (jobs + consumers - 1) / std::max<std::size_t>(consumers, 1));
}

bool Dispatcher::holds_back_for_turn(Instant now) {
  const Layout& layout = peer_.layout();
  Counter* first = nullptr;
  std::uint64_t earliest = served_at_;
  for (std::size_t peer = owner_index + 1; peer < layout.peers_used(); ++peer) {
    Counter& waiting = layout.peers[peer].waiting;
    if (const std::uint64_t since = waiting.load();
        since != 0 && since < earliest && shares_queue(layout.peers[peer])) {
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
  if (!defers_to_last()) {
    return false;
  }
  const auto peers = peer_.layout().peers.first(peer_.layout().peers_used());
  const std::uint64_t done = peers[lane_.last_peer.load() % peers.size()].jobs.load();
  if (!holding_back_since_ || done - held_back_for_ >= fast_jobs_per_switch) {
    holding_back_since_ = now;
    held_back_for_ = done;
  }
  return now - *holding_back_since_ < peer_.mapping().traits().switch_cost;
}

bool Dispatcher::holds_back_for_idle(Instant now) {
  // Launching is quick, so a consumer would otherwise queue all the work on its own streams.
  if (!peer_.fences().pending() ||
      !streams_would_gain([](const PeerRecord& other) { return other.held.load() == 0; })) {
    return false;
  }
  holding_back_since_ = holding_back_since_.value_or(now);
  return now - *holding_back_since_ < turn_grace;
}

bool Dispatcher::defers_to_last() const {
  const std::uint32_t last = lane_.last_peer.load();
  return last != 0 && last != peer_.index() && !work_is_heavy();
}

bool Dispatcher::shares_queue(const PeerRecord& other) const {
  return other.state.load() == PeerPhase::serving && other.request.role == peer_.role() &&
         other.lane_index.load() == peer_.lane_index();
}

bool Dispatcher::becomes_standby() {
  std::uint32_t standby = lane_.standby_peer.load();
  return standby == peer_.index() ||
         (standby == 0 && lane_.standby_peer.compare_exchange_strong(standby, peer_.index()));
}

}  // namespace baton::detail

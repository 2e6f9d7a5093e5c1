#include "consumer/receive/receiver.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>
#include <baton/support/scope_exit.hpp>

#include "shared/util/trace.hpp"

namespace baton::detail {

Receiver::Receiver(std::shared_ptr<Peer> peer, const PeerRequest& request)
    : backend_{peer->segment().backend()},
      device_{peer->device().traits().ordinal},
      latest_{request.latest != 0},
      mapped_{peer},
      peer_{std::move(peer)},
      dispatcher_{std::in_place, *peer_, request.max_held, latest_} {}

Maybe<RawLease> Receiver::receive(Stream stream, std::size_t most, Timeout timeout,
                                  Timeout linger) {
  const TraceRange range{"receive"};
  Backoff backoff{timeout};
  // By the wall clock and in slices, which is the one timed lock that ThreadSanitizer understands.
  std::unique_lock lock{receiving_, std::try_to_lock};
  while (!lock &&
         !lock.try_lock_until(std::chrono::system_clock::now() + std::chrono::milliseconds{1})) {
    if (backoff.resume(); backoff.expired()) {
      return Status::timed_out;
    }
  }
  if (!peer_) {
    return ending_;
  }
  if (!std::exchange(serving_, true)) {
    peer_->start_serving();
  }
  auto jobs = [&] {
    const ScopeExit withdraw{[this] { dispatcher_->withdraw(); }};
    return wait_for_jobs(stream, most, linger, backoff);
  }();
  if (jobs.status() == Status::closed || jobs.status() == Status::owner_lost) {
    // A mapping keeps the pool allocated, and the next owner needs that memory.
    ending_ = jobs.status();
    dispatcher_.reset();
    peer_.reset();
  }
  return jobs;
}

Maybe<RawLease> Receiver::wait_for_jobs(Stream stream, std::size_t most, Timeout linger,
                                        Backoff& backoff) {
  for (;;) {
    const Instant now = backoff.now();
    // Asked first: an owner closes the channel before it exits.
    const bool orphaned = peer_->orphaned(now);
    if (peer_->layout().header.phase.load() == Phase::closed) {
      return Status::closed;
    }
    if (orphaned) {
      return Status::owner_lost;
    }
    peer_->poll(now);
    if (losses_to_report_ != 0) {
      --losses_to_report_;
      return Status::lost;
    }
    if (requeued_.load(std::memory_order_relaxed) && requeued_.exchange(false)) {
      dispatcher_->look_afresh();
    }
    const auto advice = dispatcher_->advise(most, linger, now);
    if (advice.count != 0) {
      if (RawLease hold = sift(dispatcher_->take(advice.count, stream, now), now);
          hold.peer() != nullptr) {
        return hold;
      }
      if (losses_to_report_ != 0) {
        continue;
      }
    }
    if (!dispatcher_->sees_work() && has_reached_the_end()) {
      return Status::finished;
    }
    // Ready jobs are worth the moment that it takes to learn whose they are.
    if (backoff.expired() && advice.awaiting != Awaiting::moment &&
        !dispatcher_->is_lingering(linger, now)) {
      return Status::timed_out;
    }
    backoff.pause(advice.awaiting, advice.wakeup, advice.seen);
  }
}

RawLease Receiver::sift(RawLease taken, Instant now) {
  const Layout& layout = peer_->layout();
  const bool subscribes = peer_->role() == Role::subscriber;
  if (taken.peer() != nullptr && layout.delivers_in_order()) {
    set_aside_lost(taken);
  }
  if (taken.peer() == nullptr || (!subscribes && layout.header.has_expiries.load() == 0)) {
    return taken;
  }
  RawLease stale = taken.split_off_if([&, newest = taken.slots().back()](std::uint32_t slot) {
    return (latest_ && slot != newest) || is_stale(slot, now);
  });
  if (stale.peer() != nullptr) {
    discard(stale);
  }
  if (subscribes && taken.peer() != nullptr) {
    SubscriptionRecord& subscription = layout.subscriptions[peer_->lane_index()];
    for (const std::uint32_t slot : taken.slots()) {
      peer_->missed_before(slot) = 0;
    }
    const std::uint64_t missed = subscription.missed.load();
    peer_->missed_before(taken.slots().front()) =
        missed - std::min(missed, raise_to(subscription.missed_reported, missed));
    raise_to(subscription.taken_up_to, layout.records[taken.slots().back()].sequence.load() + 1);
  }
  return taken;
}

void Receiver::set_aside_lost(RawLease& taken) {
  RawLease lost = taken.split_off_if([this](std::uint32_t slot) {
    return peer_->layout().marks[slot].outcome.load() == Outcome::lost;
  });
  if (lost.peer() != nullptr) {
    losses_to_report_ += lost.slots().size();
    peer_->quarantine(lost);
  }
}

bool Receiver::is_stale(std::uint32_t slot, Instant now) const {
  const Layout& layout = peer_->layout();
  const SlotRecord& record = layout.records[slot];
  return is_overtaken(slot) ||
         (layout.header.has_expiries.load() != 0 && has_outlived(record, record.expiry_ns, now));
}

bool Receiver::is_overtaken(std::uint32_t slot) const {
  const Layout& layout = peer_->layout();
  return (layout.marks[slot].late_readers.load() >> peer_->lane_index() & 1U) != 0 &&
         peer_->role() == Role::subscriber &&
         layout.records[slot].sequence.load() <
             layout.subscriptions[peer_->lane_index()].taken_up_to.load();
}

void Receiver::discard(RawLease& stale) {
  const Layout& layout = peer_->layout();
  const Instant now = Clock::now();
  for (const std::uint32_t slot : stale.slots()) {
    if (has_outlived(layout.records[slot], layout.records[slot].expiry_ns, now)) {
      auto so_far = Outcome::done;
      layout.marks[slot].outcome.compare_exchange_strong(so_far, Outcome::cancelled);
    }
    if (peer_->role() == Role::subscriber && !is_overtaken(slot)) {
      layout.subscriptions[peer_->lane_index()].missed.fetch_add(1);
    }
  }
  peer_->complete(stale, {});
}

bool Receiver::has_reached_the_end() {
  const Layout& layout = peer_->layout();
  const std::uint32_t endings = layout.header.endings.load();
  if (endings % 2 == 0 || endings == ending_reported_) {
    return false;
  }
  // Slots only move on, so one that is seen past this stage is past it for good.
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    const SlotWord word = peer_->states().word(slot);
    const std::uint8_t stage = peer_->queue().address;
    // Except for a repeatable job, which comes back if the consumer that has it dies.
    const bool with_a_peer =
        word.peer != peer_->index() &&
        (word.state == SlotState::working ||
         (word.state >= SlotState::queued && is_resting(word.state) && !peer_->passed(word)));
    if (with_a_peer && peer_->role() == Role::consumer &&
        layout.records[slot].retries_allowed.load() > layout.records[slot].retries_used.load()) {
      return false;
    }
    if ((word.state == SlotState::queued && word.address <= stage) ||
        (word.state == SlotState::working && word.address < stage) ||
        word.state == SlotState::retrying || word.state == SlotState::repairing) {
      return false;
    }
  }
  ending_reported_ = endings;
  return true;
}

void Receiver::complete(RawLease& hold) const {
  const TraceRange range{"complete"};
  const auto own = peer();
  own->prepare_to_end(hold);
  own->complete(hold, hold.streams());
}

void Receiver::requeue(RawLease& hold) {
  const auto own = peer();
  own->prepare_to_end(hold);
  own->give(hold, hold.streams(),
            [&](SlotWord fence) { own->states().put_back(hold.slots(), fence.in(own->queue())); });
  requeued_.store(true);
}

std::shared_ptr<Peer> Receiver::peer() const {
  auto own = mapped_.lock();
  if (!own) {
    fail(ErrorCode::misuse, "the channel has ended, and this consumer has unmapped it");
  }
  return own;
}

}  // namespace baton::detail

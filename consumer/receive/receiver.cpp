#include "consumer/receive/receiver.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>
#include <baton/support/scope_exit.hpp>

#include "shared/protocol/handshake.hpp"
#include "shared/util/trace.hpp"

namespace baton::detail {

namespace {

Status status_for_reading(Peer& peer, Instant now) {
  return peer.waiting().is_leaving() ? Status::closed : peer.waiting().channel_status(now);
}

}  // namespace

Receiver::Receiver(std::shared_ptr<Peer> peer, const PeerRequest& request)
    : backend_{peer->segment().backend()},
      device_{peer->mapping().traits().ordinal},
      latest_{request.latest != 0},
      view_limit_{request.role == Role::subscriber ? request.max_held : limits::slots},
      mapped_{peer},
      alerts_{peer->alerts()},
      peer_{std::move(peer)},
      dispatcher_{std::in_place, *peer_, request.max_held, latest_} {}

Maybe<RawLease> Receiver::receive(Stream stream, std::size_t most, Timeout timeout,
                                  Timeout linger) {
  const TraceRange range{"receive"};
  bool has_turn = false;
  const ScopeExit end{[&] {
    if (has_turn) {
      end_turn();
    }
    pollable_.after_call();
  }};
  return alerts_->wait(timeout, [&](const WaitTime& time, Retry& retry) -> Maybe<RawLease> {
    has_turn = has_turn || try_begin_turn(time, retry);
    return has_turn ? try_receive(stream, most, linger, time, retry) : Status::timed_out;
  });
}

Maybe<RawLease> Receiver::claim(Stream stream, std::size_t slot, std::uint64_t tag,
                                Timeout timeout) {
  const auto own = peer();
  const SlotStates& states = own->states();
  const std::array wanted{static_cast<std::uint32_t>(slot)};
  const ScopeExit end{[this] { pollable_.after_call(); }};
  return alerts_->wait(timeout, [&](const WaitTime& time, Retry& retry) -> Maybe<RawLease> {
    if (const Status status = status_for_reading(*own, time.now); status != Status::ok) {
      return status;
    }
    own->waiting().poll(time.now);
    if (slot >= own->layout().slots()) {
      return Status::lost;
    }
    // The word is read first. If the claim then finds it unchanged, the tag was this job's.
    const SlotWord word = states.word(wanted[0]);
    const bool is_queued = word.lane() == own->queue();
    const bool may_come_back = word.state == SlotState::working ||
                               word.state == SlotState::repairing ||
                               word.state == SlotState::retrying;
    if (own->layout().records[slot].tag.load() != tag || !(is_queued || may_come_back) ||
        own->layout().marks[slot].outcome.load() != Outcome::done) {
      return Status::lost;
    }
    if (is_queued && own->fences().passed(word)) {
      RawLease job = own->leases().take(LeaseKind::job, stream, time.now, [&](SlotWord held) {
        const Slots claimed = states.claim(wanted[0], word, held) ? Slots{wanted} : Slots{};
        states.unlist(own->queue(), claimed);
        return claimed;
      });
      if (job.peer() != nullptr && open(*own, job)) {
        return job;
      }
    }
    // Not all of those moves notify anyone.
    return retry.after(Awaiting::fence);
  });
}

bool Receiver::try_begin_turn(const WaitTime& time, Retry& retry) {
  retry.watch(turn_ended_);
  if (!turn_taken_.exchange(true, std::memory_order_acquire)) {
    return true;
  }
  // Even a call that does not wait gives another thread the moment that it needs to take a job.
  retry.overrun_if(time.waited < std::chrono::milliseconds{1} || is_probing_.load() ||
                   retry.notified());
  retry.after(time.expired ? Awaiting::moment : Awaiting::wakeup);
  return false;
}

void Receiver::end_turn() {
  if (dispatcher_) {
    dispatcher_->withdraw();
  }
  pass_turn_on();
}

void Receiver::pass_turn_on() {
  turn_taken_.store(false, std::memory_order_release);
  turn_ended_.notify();
}

Maybe<RawLease> Receiver::try_receive(Stream stream, std::size_t most, Timeout linger,
                                      const WaitTime& time, Retry& retry) {
  if (!peer_) {
    return ending_;
  }
  const Instant now = time.now;
  ending_ = check_ending(now);
  if (ending_ != Status::ok) {
    // A mapping keeps the pool allocated, and the next owner needs that memory.
    dispatcher_->withdraw();
    dispatcher_.reset();
    peer_.reset();
    return ending_;
  }
  peer_->waiting().poll(now);
  if (const std::size_t count =
          losses_to_report_ == 0 ? dispatcher_->advise(most, linger, now, retry) : 0;
      count != 0) {
    if (RawLease lease = sift(dispatcher_->take(count, stream, now), now);
        lease.peer() != nullptr) {
      return lease;
    }
    // Asking the owner for memory may have taken seconds, which is no moment to wait out again.
    retry.overrun_if(time.waited < least_answer_time / 2);
  }
  if (losses_to_report_ != 0) {
    --losses_to_report_;
    return Status::lost;
  }
  if (const auto ending = new_ending()) {
    ending_reported_ = *ending;
    return Status::finished;
  }
  return peer_->waiting().views_block(time, view_limit_) ? Status::exhausted : Status::timed_out;
}

Status Receiver::check_ending(Instant now) {
  if (!std::exchange(serving_, true)) {
    peer_->start_serving();
  }
  if (requeued_.load(std::memory_order_relaxed) && requeued_.exchange(false)) {
    dispatcher_->look_afresh();
  }
  return status_for_reading(*peer_, now);
}

Status Receiver::probe(const WaitTime& time, Retry& retry) {
  is_probing_.store(true);
  const ScopeExit done{[this] { is_probing_.store(false); }};
  // Another thread that is receiving takes whatever comes.
  if (!try_begin_turn(time, retry)) {
    return Status::timed_out;
  }
  const ScopeExit end{[this] { pass_turn_on(); }};
  if (!peer_ || check_ending(time.now) != Status::ok || losses_to_report_ != 0 ||
      dispatcher_->has_job(retry) || new_ending()) {
    return Status::ok;
  }
  // Only now, so that systemd's watchdog goes unfed while the program leaves work waiting.
  peer_->waiting().poll(time.now);
  return Status::timed_out;
}

RawLease Receiver::sift(RawLease taken, Instant now) {
  if (taken.peer() != nullptr && peer_->layout().delivers_in_order()) {
    set_aside_lost(taken);
  }
  if (taken.peer() == nullptr) {
    return taken;
  }
  // Only a retained buffer can be a repeat.
  if (latest_ || peer_->config().retain != 0 || peer_->layout().header.has_expiries.load() != 0) {
    RawLease stale = taken.split_off_if([&, newest = taken.slots().back()](std::uint32_t slot) {
      return (latest_ && slot != newest) || peer_->routing().is_repeat(slot) ||
             has_expired(slot, now);
    });
    if (stale.peer() != nullptr) {
      discard(stale, now);
    }
  }
  if (taken.peer() != nullptr && open(*peer_, taken)) {
    peer_->routing().note_received(taken.slots());
  }
  return taken;
}

void Receiver::put_back(Peer& peer, RawLease& lease, Streams streams) {
  peer.leases().give(lease, streams, [&](SlotWord fence) {
    peer.states().put_back(lease.slots(), fence.in(peer.queue()));
  });
  requeued_.store(true);
}

bool Receiver::open(Peer& peer, RawLease& taken) {
  try {
    peer.leases().open(taken);
    return true;
  } catch (const Error& error) {
    put_back(peer, taken, {});
    if (error.code() != ErrorCode::timed_out && error.code() != ErrorCode::closed) {
      throw;
    }
    return false;
  }
}

void Receiver::set_aside_lost(RawLease& taken) {
  RawLease lost = taken.split_off_if([this](std::uint32_t slot) {
    return peer_->layout().marks[slot].outcome.load() == Outcome::lost;
  });
  if (lost.peer() != nullptr) {
    losses_to_report_ += lost.slots().size();
    peer_->leases().quarantine(lost);
  }
}

bool Receiver::has_expired(std::uint32_t slot, Instant now) const {
  const SlotRecord& record = peer_->layout().records[slot];
  return has_outlived(record, record.expiry_ns, now);
}

void Receiver::discard(RawLease& stale, Instant now) {
  for (const std::uint32_t slot : stale.slots()) {
    if (has_expired(slot, now)) {
      auto so_far = Outcome::done;
      peer_->layout().marks[slot].outcome.compare_exchange_strong(so_far, Outcome::cancelled);
    }
    peer_->routing().note_skipped(slot);
  }
  peer_->leases().skip(stale);
}

std::optional<std::uint32_t> Receiver::new_ending() const {
  const Layout& layout = peer_->layout();
  const std::uint32_t endings = layout.header.endings.load();
  if (dispatcher_->sees_work() || endings % 2 == 0 || endings == ending_reported_) {
    return std::nullopt;
  }
  // Slots only move on, so one that is seen past this stage is past it for good.
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    const SlotWord word = peer_->states().word(slot);
    const std::size_t stage = peer_->queue().address;
    // Except for a repeatable job, which comes back if the consumer that has it dies.
    const bool with_a_peer =
        word.peer != peer_->index() && (word.state == SlotState::working ||
                                        (word.state >= SlotState::queued &&
                                         is_resting(word.state) && !peer_->fences().passed(word)));
    if (with_a_peer && peer_->role() == Role::consumer &&
        layout.records[slot].retries_allowed.load() > layout.records[slot].retries_used.load()) {
      return std::nullopt;
    }
    if ((word.state == SlotState::queued && word.address <= stage) ||
        (word.state == SlotState::working && word.address < stage) ||
        word.state == SlotState::retrying || word.state == SlotState::repairing) {
      return std::nullopt;
    }
  }
  return endings;
}

Peer& Receiver::prepare_to_end(RawLease& lease) const {
  // A lease keeps its peer alive, which saves sharing that here.
  if (Peer* own = lease.peer(); own != nullptr && own->alerts() == alerts_) {
    own->leases().prepare_to_end(lease);
    return *own;
  }
  const auto other = peer();
  other->leases().prepare_to_end(lease);  // Throws, with the reason.
  return *other;
}

Stacked Receiver::stack(RawLease& lease) const {
  prepare_to_end(lease);
  return lease.stack();
}

void Receiver::complete(RawLease& lease) const {
  const TraceRange range{"complete"};
  prepare_to_end(lease).leases().complete(lease);
}

void Receiver::requeue(RawLease& lease) {
  Peer& own = prepare_to_end(lease);
  put_back(own, lease, lease.streams());
  pollable_.after_call();
}

Status Receiver::reallocate(const SlotAddress& address, Part part, std::size_t bytes,
                            Timeout timeout) const {
  const auto own = peer();
  return own->memory().reallocate(
      address, part, bytes, timeout, [] {},
      [&](bool, const WaitTime& time, Retry&) { return own->waiting().channel_status(time.now); });
}

int Receiver::device() const {
  if (const auto own = mapped_.lock()) {
    device_.store(own->mapping().gpu());
  }
  return device_.load();
}

std::shared_ptr<Peer> Receiver::peer() const {
  auto own = mapped_.lock();
  if (!own) {
    fail(ErrorCode::misuse, "the channel has ended, and this consumer has unmapped it");
  }
  return own;
}

}  // namespace baton::detail

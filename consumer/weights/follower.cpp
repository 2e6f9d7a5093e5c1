#include "consumer/weights/follower.hpp"

#include <baton/admin.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/attach/connection.hpp"
#include "shared/peer/routing/broadcast.hpp"
#include "shared/status/snapshot.hpp"

namespace baton::detail {

Follower::Follower(std::string_view name, std::string socket)
    : name_{name}, socket_{std::move(socket)} {
  require_valid_name(name);
}

bool Follower::is_held_up() const {
  if (!receiver_) {
    return false;
  }
  const auto peer = receiver_->peer();
  const ProcessId& owner = peer->layout().header.info.owner;
  return (newest_.peer() != nullptr || peer->states().count_listed(peer->queue()) != 0) &&
         state_of(owner) == ProcessState::stopped;
}

bool Follower::wait(Timeout timeout) {
  fork_guard_.require_same_process();
  const Instant deadline = deadline_after(timeout);
  // Memory comes from the owner, and asking a stopped one would hold each call up for seconds.
  if (Status::ok != wait_for(timeout, [this](const WaitTime&, Retry& retry) {
        return is_held_up() ? retry.after(Awaiting::idle) : Status::ok;
      })) {
    return false;
  }
  // Once it has a version, it looks for a newer one without waiting.
  const auto time_left = [&] {
    return newest_.peer() != nullptr ? Timeout{} : deadline - Clock::now();
  };
  const auto is_subscribed = [&] {
    if (!receiver_) {
      receiver_ = subscribe(name_, socket_, time_left(), require_weights);
    }
    return receiver_ != nullptr;
  };
  while (is_subscribed()) {
    auto next = receiver_->receive(no_stream(), 1, time_left());
    if (next) {
      newest_ = std::move(*next);
    } else if (next.status() == Status::closed || next.status() == Status::owner_lost) {
      receiver_.reset();
    } else if (next.status() == Status::timed_out) {
      break;
    }
  }
  return newest_.peer() != nullptr;
}

bool Follower::take(Timeout timeout, const std::function<void(RawLease&)>& use) {
  const Instant deadline = deadline_after(timeout);
  do {
    if (!wait(deadline - Clock::now())) {
      return false;
    }
    try {
      use(newest_);
      return true;
    } catch (const Error& error) {
      // The owner is needed to map the version, and may have ended or been stopped.
      if (error.code() == ErrorCode::closed) {
        newest_ = {};
      } else if (error.code() != ErrorCode::timed_out) {
        throw;
      }
    }
    WaitCheck::run_if_due(Clock::now());
  } while (Clock::now() < deadline);
  return false;
}

bool Follower::publisher_is_alive() const {
  const auto segment = find_segment(name_, socket_);
  if (!segment || !segment->is_open()) {
    return false;
  }
  require_weights(*segment);
  const auto lives = [](const PeerStatus& peer) { return peer.state <= PeerState::stopped; };
  return segment->layout().config().has_clients == 0 ||
         std::ranges::any_of(take_snapshot(*segment).clients, lives);
}

}  // namespace baton::detail

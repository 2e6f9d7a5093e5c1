#include "consumer/weights/follower.hpp"

#include <baton/admin.hpp>
#include <baton/support/fail.hpp>
#include <iostream>

#include "shared/peer/attach/connection.hpp"
#include "shared/peer/routing/broadcast.hpp"
#include "shared/status/snapshot.hpp"

namespace baton::detail {

namespace {

/// Memory comes from the owner, and asking a stopped one would hold each call up for seconds.
bool wait_until_owner_runs(Peer& peer, Timeout timeout) {
  return Status::ok == wait_for(timeout, [&](const WaitTime&, Retry& retry) {
           const bool is_held_up =
               peer.states().count_listed(peer.queue()) != 0 &&
               state_of(peer.layout().header.info.owner) == ProcessState::stopped;
           return is_held_up ? retry.after(Awaiting::idle) : Status::ok;
         });
}

/// For a channel that has ended. The reader would otherwise seem to be up to date.
void warn_if_behind(Peer& peer) {
  const std::uint64_t last = peer.layout().header.submitted.load();
  if (peer.layout().subscriptions[peer.lane_index()].taken_up_to.load() < last) {
    std::cerr << concat("baton: version ", last, " of \"", peer.segment().name(),
                        "\" went with its owner before this reader took it; "
                        "`baton serve --weights` keeps the last version of a publisher\n");
  }
}

}  // namespace

Follower::Follower(std::string_view name, std::string socket)
    : name_{name}, socket_{std::move(socket)} {
  require_valid_name(name);
}

bool Follower::wait(Timeout timeout) {
  fork_guard_.require_same_process();
  const Instant deadline = deadline_after(timeout);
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
    const auto peer = receiver_->peer();
    if (!wait_until_owner_runs(*peer, time_left())) {
      break;
    }
    auto next = receiver_->receive(no_stream(), 1, time_left());
    if (next) {
      newest_ = std::move(*next);
    } else if (next.status() == Status::closed || next.status() == Status::owner_lost) {
      warn_if_behind(*peer);
      receiver_.reset();
    } else if (next.status() == Status::timed_out) {
      break;
    }
  }
  return newest_.peer() != nullptr;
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

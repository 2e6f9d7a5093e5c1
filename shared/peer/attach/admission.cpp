#include "shared/peer/attach/admission.hpp"

#include <algorithm>
#include <baton/service.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/attach/connection.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

Status keep_waiting(const AttachRequest& request, Retry& retry) {
  if (request.notify_systemd) {
    service::alive();
  }
  return retry.after(Awaiting::idle);
}

std::optional<Connection> find_channel(std::string_view name, const std::string& socket) {
  return unless_timed_out([&] {
    return socket.empty() ? connect_by_name(name) : connect_by_socket(socket, name, Purpose::join);
  });
}

/// One attempt to attach to one owner: requests a peer record and waits for the monitor's answer.
class AttachAttempt {
 public:
  AttachAttempt(Connection& connection, const AttachRequest& request)
      : segment_{connection.segment},
        peers_{segment_->layout().peers},
        request_{request},
        lock_{std::move(connection.lock)},
        pool_{connection.pool},
        socket_{connection.path.empty() ? default_socket_path(segment_->name()) : connection.path} {
  }
  AttachAttempt(const AttachAttempt&) = delete;
  AttachAttempt& operator=(const AttachAttempt&) = delete;
  ~AttachAttempt() {
    if (index_ != owner_index) {
      peers_[index_].state.store(PeerPhase::left);
      unlock(lock_.get(), peer_lock(index_));
      segment_->header().monitor_wakeup.notify();
    }
  }

  /// Null if the time runs out or the owner goes away.
  std::shared_ptr<Peer> wait_for_admission(Timeout timeout) {
    auto peer = wait_for(
        timeout, [this](const WaitTime& time, Retry& retry) { return try_to_join(time, retry); });
    return peer ? std::move(*peer) : nullptr;
  }

 private:
  Maybe<std::shared_ptr<Peer>> try_to_join(const WaitTime& time, Retry& retry) {
    retry.watch(segment_->header().peers_changed);
    if (!segment_->is_open()) {
      return Status::closed;
    }
    if (index_ == owner_index) {
      claim_record(time.waited);
    } else if (const PeerPhase state = peers_[index_].state.load(); state == PeerPhase::admitted) {
      return open_peer();
    } else if (state == PeerPhase::refused) {
      fail(peers_[index_].refusal_code, "channel \"", segment_->name(), "\" cannot admit this ",
           to_string(request_.request.role), ": ", load_text(peers_[index_].message));
    }
    return keep_waiting(request_, retry);
  }

  void claim_record(Timeout waited) {
    for (std::size_t peer = owner_index + 1; peer < peers_.size(); ++peer) {
      segment_->use_peers(peer + 1);
      const auto vacant = [&] { return peers_[peer].state.load() == PeerPhase::vacant; };
      step("peer.lock");
      if (!vacant() || !try_lock(lock_.get(), peer_lock(peer))) {
        continue;
      }
      if (!vacant()) {
        unlock(lock_.get(), peer_lock(peer));
        continue;
      }
      peers_[peer].process = this_process();
      peers_[peer].request = request_.request;
      step("peer.request");
      peers_[peer].state.store(PeerPhase::requested);
      index_ = static_cast<PeerIndex>(peer);
      segment_->header().monitor_wakeup.notify();
      return;
    }
    // All peer records are taken. That of a process that has just died or left comes free within
    // this time.
    if (waited >= least_answer_time / 2) {
      fail(ErrorCode::channel_full, "channel \"", segment_->name(), "\" already has its ",
           peers_.size() - 1, " peers; stop one, or raise the owner's max_peers");
    }
  }

  std::shared_ptr<Peer> open_peer() {
    step("peer.open");
    try {
      auto peer = make_process_bound<Peer>(
          segment_, open_device(*segment_, peers_[index_], request_.placement, pool_),
          make_remote_depot(segment_, socket_), index_, request_.request.role,
          request_.notify_systemd);
      peer->keep_lock(std::move(lock_));
      index_ = owner_index;
      return peer;
    } catch (const Error&) {
      // A dying owner's handles stop working a little before its lock is free.
      if (segment_->is_open() && state_of(segment_->header().info.owner) <= ProcessState::stopped) {
        throw;
      }
      return nullptr;
    }
  }

  std::shared_ptr<Segment> segment_;
  std::span<PeerRecord> peers_;
  const AttachRequest& request_;
  Descriptor lock_;
  std::span<const Descriptor> pool_;
  std::string socket_;             ///< Where the owner passes chunks on.
  PeerIndex index_ = owner_index;  ///< The requested peer record; `owner_index` for none.
};

}  // namespace

std::shared_ptr<Peer> attach_peer(std::string_view name, const AttachRequest& request,
                                  Timeout timeout) {
  const Instant deadline = deadline_after(timeout);
  auto attached =
      wait_for(timeout, [&](const WaitTime&, Retry& retry) -> Maybe<std::shared_ptr<Peer>> {
        if (auto connection = find_channel(name, request.socket)) {
          AttachAttempt attempt{*connection, request};
          if (auto peer = attempt.wait_for_admission(
                  std::max(deadline - Clock::now(), least_answer_time))) {
            return peer;
          }
        }
        // An owner that is slow to answer may have used the time up since this step began.
        return Clock::now() >= deadline ? Status::closed : keep_waiting(request, retry);
      });
  return attached ? std::move(*attached) : nullptr;
}

}  // namespace baton::detail

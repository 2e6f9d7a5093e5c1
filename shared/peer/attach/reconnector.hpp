#pragma once

#include "shared/peer/attach/next_owner.hpp"
#include "shared/peer/wait/pollable.hpp"

namespace baton::detail {

/// Follows a name across its owners for an Endpoint, with a new Receiver or Sender for each.
/// Thread-safe.
template <class Implementation>
class Reconnector {
 public:
  using Make = std::function<std::shared_ptr<Implementation>(std::shared_ptr<Peer>)>;

  Reconnector(std::shared_ptr<Implementation> first, const std::shared_ptr<Peer>& peer,
              AttachRequest request, Make make)
      : next_{*peer, std::move(request)},
        make_{std::move(make)},
        alerts_{peer->alerts()},
        current_{std::move(first)},
        peer_{peer} {}

  /// Between owners it is null, unless the implementation `outlives_channel`.
  [[nodiscard]] std::shared_ptr<Implementation> current() const {
    const std::lock_guard lock{mutex_};
    return current_;
  }
  [[nodiscard]] std::shared_ptr<Peer> peer() const {
    const std::lock_guard lock{mutex_};
    return peer_.lock();
  }

  /// Runs a wait. Once one has reported the channel's end, the next waits for a new owner instead.
  template <class Call>
  std::invoke_result_t<Call&, Implementation&> wait(Timeout timeout, Call& call) {
    const auto own = connected();
    if (!own) {
      return reconnect(timeout);
    }
    auto result = call(*own);
    if ((result.status() == Status::closed || result.status() == Status::owner_lost) &&
        own->wants_next_owner()) {
      disconnect(own);
    }
    return result;
  }

  int descriptor(Alerts::Call call) {
    const std::lock_guard lock{mutex_};
    return has_left_ ? alerts_->descriptor(call) : pollable(call).descriptor();
  }

  void leave() noexcept {
    std::shared_ptr<Implementation> last;  // Its destructor may block, so it ends after the lock.
    const std::lock_guard lock{mutex_};
    has_left_ = true;
    is_connected_ = false;
    if (const auto peer = peer_.lock()) {
      peer->waiting().note_leaving();
    }
    stand_ins_ = {};
    last = std::move(current_);
  }

 private:
  [[nodiscard]] std::shared_ptr<Implementation> connected() const {
    const std::lock_guard lock{mutex_};
    return is_connected_ ? current_ : nullptr;
  }

  void disconnect(const std::shared_ptr<Implementation>& ended) {
    const std::lock_guard lock{mutex_};
    if (is_connected_ && current_ == ended) {
      for_each_descriptor(&Pollable::stop);
      is_connected_ = false;
      // A mapping keeps the pool allocated, and the next owner needs that memory.
      current_ = Implementation::outlives_channel ? ended : nullptr;
      for_each_descriptor(&Pollable::descriptor);
    }
  }

  Status reconnect(Timeout timeout) {
    const Status status = alerts_->wait(timeout, [this](const WaitTime&, Retry& retry) {
      const std::unique_lock attaching{attach_mutex_, std::try_to_lock};
      if (attaching && state() == Status::timed_out) {
        if (const auto peer = next_.attach()) {
          connect(make_(peer), peer);
        }
      }
      retry.after(Awaiting::idle);
      return state();
    });
    const std::lock_guard lock{mutex_};
    if (!has_left_) {
      for_each_descriptor(&Pollable::after_call);
    }
    return status;
  }

  /// What a wait for the next owner gives now.
  [[nodiscard]] Status state() const {
    const std::lock_guard lock{mutex_};
    if (has_left_) {
      return Status::closed;
    }
    return is_connected_ ? Status::reconnected : Status::timed_out;
  }

  void connect(std::shared_ptr<Implementation> made, const std::shared_ptr<Peer>& peer) {
    const std::lock_guard lock{mutex_};
    if (!has_left_) {
      stand_ins_ = {};
      current_.swap(made);
      peer_ = peer;
      is_connected_ = true;
      for_each_descriptor(&Pollable::descriptor);
    }
  }

  /// What keeps this descriptor right at present. Call it with the lock held.
  Pollable& pollable(Alerts::Call call) {
    if (is_connected_) {
      return current_->pollable(call);
    }
    auto& stand_in = stand_ins_[std::to_underlying(call)];
    if (!stand_in) {
      stand_in = std::make_unique<Pollable>(alerts_, call, [this](const WaitTime&, Retry&) {
        return next_.exists() ? Status::ok : Status::timed_out;
      });
    }
    return *stand_in;
  }

  void for_each_descriptor(auto action) {
    for (const Alerts::Call call : {Alerts::Call::take, Alerts::Call::acquire}) {
      if (alerts_->has_descriptor(call)) {
        std::invoke(action, pollable(call));
      }
    }
  }

  NextOwner next_;
  Make make_;
  std::shared_ptr<Alerts> alerts_;
  std::mutex attach_mutex_;  ///< Lets one thread attach, while the others go on waiting.

  mutable std::mutex mutex_;  ///< Guards all that follows.
  std::shared_ptr<Implementation> current_;
  std::weak_ptr<Peer> peer_;
  bool is_connected_ = true;
  bool has_left_ = false;
  std::array<std::unique_ptr<Pollable>, 2> stand_ins_;
};

}  // namespace baton::detail

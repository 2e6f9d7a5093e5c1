#pragma once

#include <baton/support/fail.hpp>

#include "shared/peer/attach/reconnector.hpp"

namespace baton::detail {

/// What a public Producer, Channel, Consumer or Subscriber holds: its implementation, until it
/// leaves. Each call shares the implementation while it runs, so one thread may leave while others
/// wait; the last of them destroys it. Thread-safe.
template <class Implementation>
class Endpoint {
 public:
  Endpoint(std::shared_ptr<Implementation> implementation, const std::shared_ptr<Peer>& peer)
      : name_{peer->segment().name()},
        peer_{peer},
        alerts_{peer->alerts()},
        shared_{implementation},
        owned_{std::move(implementation)} {}

  /// Makes it follow its name across owners. Call it before anything uses the endpoint.
  void follow(AttachRequest request, Reconnector<Implementation>::Make make) {
    reconnector_ = make_process_bound<Reconnector<Implementation>>(
        std::move(owned_), peer_.lock(), std::move(request), std::move(make));
  }

  /// The implementation, or null after `leave` or between owners. Throws `misuse` in a forked
  /// child.
  [[nodiscard]] std::shared_ptr<Implementation> find() const {
    if (left_.load(std::memory_order_relaxed)) {
      return nullptr;
    }
    fork_guard_.require_same_process();
    return reconnector_ ? reconnector_->current() : shared_.lock();
  }
  /// The same, but it throws `closed` after `leave`.
  [[nodiscard]] std::shared_ptr<Implementation> get() const {
    auto implementation = find();
    if (!implementation) {
      fail(ErrorCode::closed, "channel \"", name_, "\": closed",
           left_.load() ? "" : ", and its next owner has not come");
    }
    return implementation;
  }

  /// Returns `call(implementation)`, which waits for a lease, or else why it cannot be made.
  template <class Call>
  std::invoke_result_t<Call&, Implementation&> wait(Timeout timeout, Call call) const {
    if (reconnector_) [[unlikely]] {
      fork_guard_.require_same_process();
      return left_.load() ? Status::closed : reconnector_->wait(timeout, call);
    }
    const auto own = find();
    return own ? call(*own) : Status::closed;
  }

  [[nodiscard]] int descriptor(Alerts::Call call) const {
    if (reconnector_ && !left_.load()) {
      fork_guard_.require_same_process();
      return reconnector_->descriptor(call);
    }
    return get()->pollable(call).descriptor();
  }

  /// Ends the waits of other threads, and releases the implementation. Does nothing the second
  /// time.
  void leave() noexcept {
    if (!left_.exchange(true)) {
      if (reconnector_ && fork_guard_.same_process()) {
        reconnector_->leave();
      } else if (const auto peer = peer_.lock()) {
        peer->waiting().note_leaving();
      }
      owned_.reset();
    }
  }

  void interrupt() const noexcept { alerts_->interrupt(); }
  [[nodiscard]] bool take_interrupt() const { return alerts_->take_interrupt(); }

  /// How many slots are held back only by views. Views keep the peer alive, even after `leave`.
  [[nodiscard]] std::size_t viewed() const {
    const auto peer =
        reconnector_ && fork_guard_.same_process() ? reconnector_->peer() : peer_.lock();
    return peer ? peer->leases().viewed().count() : 0;
  }

 private:
  ForkGuard fork_guard_;
  std::string name_;
  std::weak_ptr<Peer> peer_;
  std::shared_ptr<Alerts> alerts_;
  std::weak_ptr<Implementation> shared_;
  std::shared_ptr<Implementation> owned_;
  /// If it is set, it has the implementation in the place of those two.
  std::shared_ptr<Reconnector<Implementation>> reconnector_;
  std::atomic<bool> left_{false};
};

/// Throws `misuse` if the public object, which is a `what`, was moved from.
template <class Implementation>
Endpoint<Implementation>& unless_moved(const std::shared_ptr<Endpoint<Implementation>>& endpoint,
                                       std::string_view what) {
  if (!endpoint) {
    fail(ErrorCode::misuse, "the ", what, " was moved from");
  }
  return *endpoint;
}

}  // namespace baton::detail

#pragma once

#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>

#include "python/binding/leases.hpp"
#include "python/binding/waiting.hpp"

namespace baton::python {

using namespace std::chrono_literals;

[[noreturn]] inline void raise_status(Status status, const std::string& channel,
                                      std::size_t viewed) {
  constexpr std::array by_status{"Error",         "Timeout",     "Closed",     "OwnerLost",
                                 "CollectFirst",  "Finished",    "Overdue",    "ItemLost",
                                 "PoolExhausted", "Interrupted", "Reconnected"};
  const bool blames_views = status == Status::timed_out && viewed != 0;
  raise(by_status.at(static_cast<std::size_t>(status)),
        support::concat(
            "channel \"", channel, "\": ", to_string(status),
            blames_views ? support::concat("; live views hold ", viewed, " of its slots") : ""));
}

/// A Producer, Channel, Consumer or Subscriber, whose calls wait without the GIL and raise their
/// statuses.
template <class Peer>
class Endpoint {
 public:
  Endpoint(std::string channel, Peer peer, bool reconnect = false)
      : name{std::move(channel)}, follows{reconnect}, peer_{std::move(peer)} {}
  Endpoint(Endpoint&&) noexcept = default;
  ~Endpoint() { leave(); }

  [[nodiscard]] Peer& peer() const { return peer_; }

  void leave() {
    follows = false;
    const Unlocked unlocked;
    peer_.leave();
  }

  /// Returns `take(peer, timeout)`, releasing the GIL only if it has to wait. Set `lingers` if
  /// `take` may wait although a job is ready.
  template <class Take>
  auto wait(Seconds seconds, Take take, bool lingers = false) const {
    // Try with the GIL first, as releasing it costs more than taking a job that is ready.
    auto leased = lingers ? Status::timed_out : take(peer_, 0s);
    const Status status = leased.status();
    if (const Timeout timeout = to_timeout(seconds);
        (status == Status::timed_out || status == Status::collect_first) &&
        (timeout > 0s || lingers)) {
      const support::Instant deadline = support::deadline_after(timeout);
      do {
        leased = wait_unlocked([&] { return take(peer_, deadline - support::Clock::now()); });
      } while (leased.status() == Status::exhausted && collect_views_or_raise());
    }
    reconnects += leased.status() == Status::reconnected ? 1 : 0;
    return leased;
  }

  /// Calls `wait` and returns a Python lease, or raises the exception for its status.
  template <class Take>
  nb::object lease(nb::handle self, Seconds seconds, bool batch, Take take,
                   bool lingers = false) const {
    auto leased = wait(seconds, take, lingers);
    if (!leased) {
      raise_status(leased.status(), name, peer_.viewed());
    }
    return wrap(self, std::move(*leased), batch);
  }

  /// For Queue and Pool, which name the streams that they use: a lease on no stream, or
  /// None if the time runs out, because raising Timeout would cost more than a whole job.
  template <class Take>
  nb::object quiet_lease(nb::handle self, Seconds seconds, Take take) const {
    auto leased = wait(seconds, take);
    if (leased) {
      return wrap(self, std::move(*leased), false, Streams::named);
    }
    if (leased.status() != Status::timed_out && leased.status() != Status::collect_first) {
      raise_status(leased.status(), name, 0);
    }
    return nb::none();
  }

  template <class Leased>
  [[nodiscard]] nb::object wrap(nb::handle self, Leased leased, bool batch,
                                Streams streams = Streams::current) const {
    return make_lease(
        std::make_shared<Handle>(SharedLease{std::move(leased)}, nb::borrow(self), streams), batch);
  }

  [[nodiscard]] Tensor constant(std::string_view label) const {
    const auto held = std::make_shared<Constant>(peer_.constant(label));
    return {held, nullptr, held->data(), held->tensor(), peer_.device(), true};
  }

  std::string name;
  std::uint64_t interrupts = 0;  ///< Lets every waiting task learn of each.
  bool follows;                  ///< Whether it reconnects, and has not left.
  mutable std::uint64_t reconnects = 0;

 private:
  /// Runs the garbage collector to free unreachable views. Raises PoolExhausted if it freed none.
  bool collect_views_or_raise() const {  // NOLINT(modernize-use-nodiscard)
    const std::size_t viewed = peer_.viewed();
    PyGC_Collect();
    if (viewed != 0 && peer_.viewed() >= viewed) {
      raise("PoolExhausted",
            support::concat(
                "channel \"", name, "\": live views hold ", viewed,
                " slots, so no more can come; delete arrays made from earlier leases (a loop "
                "variable keeps the last), copy those that you keep, or raise slots or max_held"));
    }
    return true;
  }

  mutable Peer peer_;
};

}  // namespace baton::python

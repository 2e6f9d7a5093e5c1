#pragma once

#include <baton/support/fail.hpp>

#include "python/binding/leases.hpp"
#include "python/binding/waiting.hpp"

namespace baton::python {

using namespace std::chrono_literals;

[[noreturn]] inline void raise_status(Status status, const std::string& channel,
                                      std::size_t viewed) {
  constexpr std::array by_status{"Error",        "Timeout",  "Closed",  "OwnerLost",
                                 "CollectFirst", "Finished", "Overdue", "ItemLost"};
  const bool blames_views = status == Status::timed_out && viewed != 0;
  raise(by_status.at(static_cast<std::size_t>(status)),
        support::concat(
            "channel \"", channel, "\": ", to_string(status),
            blames_views ? support::concat("; live views hold ", viewed, " of its slots") : ""));
}

/// A C++ peer that Python may close while another thread waits on it.
template <class Peer>
class Endpoint {
 public:
  Endpoint(std::string channel, Peer peer)
      : name{std::move(channel)}, peer_{std::make_shared<Peer>(std::move(peer))} {}
  Endpoint(Endpoint&&) noexcept = default;
  ~Endpoint() { leave(); }

  [[nodiscard]] bool is_open() const { return peer_ != nullptr; }
  [[nodiscard]] const std::shared_ptr<Peer>& peer() const {
    if (!peer_) {
      raise_status(Status::closed, name, 0);
    }
    return peer_;
  }

  void leave() {
    auto peer = std::move(peer_);
    const Unlocked unlocked;
    peer.reset();
  }

  /// What `take(peer, timeout)` gives. With `lingers`, it may wait even if a job is ready.
  template <class Take>
  auto wait(Seconds seconds, Take take, bool lingers = false) const {
    const auto own = peer();
    // Handing the GIL over costs more than a job that is ready.
    auto leased = lingers ? Status::timed_out : take(*own, 0s);
    const Status status = leased.status();
    if (const Timeout timeout = to_timeout(seconds);
        (status == Status::timed_out || status == Status::collect_first) &&
        (timeout > 0s || lingers)) {
      leased = wait_unlocked([&] { return take(*own, timeout); },
                             [&](Timeout waited) {
                               static_cast<void>(peer());
                               refuse_if_views_block<decltype(*std::move(leased))>(waited);
                             });
    }
    return leased;
  }

  /// Makes a Python lease of that, or raises why there is none.
  template <class Take>
  nb::object lease(nb::handle self, Seconds seconds, bool batch, Take take,
                   bool lingers = false) const {
    auto leased = wait(seconds, take, lingers);
    if (!leased) {
      raise_status(leased.status(), name, viewed->count());
    }
    return wrap(self, std::move(*leased), batch);
  }

  /// For Queue and Pool, which name the streams that they use: a lease on `own_stream` alone, or
  /// None if the time runs out. Raising costs more than a job.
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

  /// A stream that the program's work never holds up.
  [[nodiscard]] Stream own_stream() const {
    const int device = peer()->device();
    return device < 0 ? nullptr : side_stream(device);
  }

  template <class Leased>
  [[nodiscard]] nb::object wrap(nb::handle self, Leased leased, bool batch,
                                Streams streams = Streams::current) const {
    auto tenancy =
        std::make_shared<Tenancy>(Batch{std::move(leased)}, peer()->device(), viewed, streams);
    return make_lease(std::make_shared<Handle>(std::move(tenancy), nb::borrow(self)), batch);
  }

  [[nodiscard]] Tensor constant(std::string_view label) const {
    const auto held = std::make_shared<Constant>(peer()->constant(label));
    return {held, nullptr, held->data(), held->tensor(), peer()->device(), true};
  }

  std::string name;
  std::shared_ptr<ViewedSlots> viewed = std::make_shared<ViewedSlots>();
  std::size_t max_held = limits::slots;
  Timeout drain_timeout{};

 private:
  /// Raises if no such lease can come until this process drops some of its views.
  template <class Leased>
  void refuse_if_views_block(Timeout waited) const {
    if constexpr (std::is_same_v<Leased, Result> || std::is_same_v<Leased, ResultBatch>) {
      if (peer()->outstanding() != 0) {
        return;  // A job comes back whoever views it.
      }
    }
    const auto blocked = [&] {
      if (viewed->count() == 0 || waited < 1s) {
        return false;
      }
      const ChannelStatus status = peer()->status();
      // Other consumers' views may hold the rest, and those consumers may be waiting like this one.
      const SlotCounts& slots = status.slots;
      return viewed->count() >= std::min(max_held, slots.total) ||
             (waited > 10s && !status.broadcast && slots.published == slots.total);
    };
    if (blocked() && (PyGC_Collect(), blocked())) {
      raise("PoolExhausted",
            support::concat(
                "channel \"", name, "\": live views hold ", viewed->count(),
                " slots, so no more can come; delete arrays made from earlier leases (a loop "
                "variable keeps the last), copy those that you keep, or raise slots or max_held"));
    }
  }

  std::shared_ptr<Peer> peer_;
};

}  // namespace baton::python

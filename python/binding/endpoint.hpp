#pragma once

#include "python/binding/leases.hpp"
#include "python/binding/waiting.hpp"
#include "shared/fail.hpp"

namespace baton::python {

using namespace std::chrono_literals;

[[noreturn]] inline void raise_status(Status status, const std::string& channel,
                                      std::size_t viewed) {
  constexpr std::array by_status{"Error",        "Timeout",  "Closed", "OwnerLost",
                                 "CollectFirst", "Finished", "Overdue"};
  const bool blames_views = status == Status::timed_out && viewed != 0;
  raise(by_status.at(static_cast<std::size_t>(status)),
        detail::concat(
            "channel \"", channel, "\": ", to_string(status),
            blames_views ? detail::concat("; live views hold ", viewed, " of its slots") : ""));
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

  /// Makes a Python lease of what `take(peer, timeout)` gives, or raises why it gave none.
  template <class Take>
  nb::object lease(nb::handle self, Seconds seconds, bool batch, Take take,
                   Timeout linger = {}) const {
    const auto own = peer();
    // Handing the GIL over costs more than a job that is ready.
    auto leased = linger > 0s ? Status::timed_out : take(*own, 0s);
    if (const Timeout timeout = to_timeout(seconds);
        is_worth_waiting(leased.status(), 0s) && (timeout > 0s || linger > 0s)) {
      leased = wait_in_slices(
          timeout, [&](Timeout slice) { return take(*own, slice); },
          [&](const auto& result, Timeout waited) {
            static_cast<void>(peer());
            return !is_worth_waiting(result.status(), waited) ||
                   (refuse_if_views_block(waited), false);
          },
          wait_slice + linger);
    }
    if (!leased) {
      raise_status(leased.status(), name, viewed->slots);
    }
    return wrap(self, std::move(*leased), batch);
  }

  template <class Leased>
  [[nodiscard]] nb::object wrap(nb::handle self, Leased leased, bool batch) const {
    auto tenancy = std::make_shared<Tenancy>(Batch{std::move(leased)}, peer()->device(), viewed);
    return make_lease(std::make_shared<Handle>(std::move(tenancy), nb::borrow(self)), batch);
  }

  [[nodiscard]] Tensor constant(std::string_view label) const {
    const auto held = std::make_shared<Constant>(peer()->constant(label));
    return {held, nullptr, held->data(), held->tensor(), peer()->device(), true};
  }

  std::string name;
  ViewLoad viewed = std::make_shared<Viewed>();
  std::size_t max_held = limits::slots;
  Timeout drain_timeout{};

 private:
  /// A slice that ends says `collect_first` too soon for another thread to have shown up.
  static bool is_worth_waiting(Status status, Timeout waited) {
    return status == Status::timed_out || (status == Status::collect_first && waited < 500ms);
  }

  /// Raises if nothing can come until this process drops some of its views.
  void refuse_if_views_block(Timeout waited) const {
    const auto blocked = [&] {
      if (viewed->slots == 0 || waited < 1s) {
        return false;
      }
      const ChannelStatus status = peer()->status();
      // Other consumers' views may hold the rest, and those consumers may be waiting like this one.
      const SlotCounts& slots = status.slots;
      return viewed->slots >= std::min(max_held, slots.total) ||
             (waited > 10s && !status.broadcast && slots.published == slots.total);
    };
    if (blocked() && (PyGC_Collect(), blocked())) {
      raise("PoolExhausted",
            detail::concat(
                "channel \"", name, "\": live views hold ", viewed->slots.load(),
                " slots, so no more can come; delete arrays made from earlier leases (a loop "
                "variable "
                "keeps the last), copy those that you keep, or raise slots or max_held"));
    }
  }

  std::shared_ptr<Peer> peer_;
};

}  // namespace baton::python

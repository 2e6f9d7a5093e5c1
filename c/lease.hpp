#pragma once

#include <baton/shared_lease.hpp>
#include <string>
#include <variant>

#include "c/arguments.hpp"
#include "c/codes.hpp"

/// A batch of any kind, or nothing. It becomes a SharedLease only when a DLPack tensor is asked
/// for, as that allocates and a job on the hot path must not.
struct baton_lease {
 public:
  /// Holds the batch that `take()` gives, and returns its status.
  baton::Status fill(auto take) {
    if (held_.index() != 0) {
      misuse("the lease still holds slots; submit, complete or release it first");
    }
    auto taken = take();
    if (taken) {
      held_.emplace<std::remove_cvref_t<decltype(*taken)>>(std::move(*taken));
    }
    return taken.status();
  }

  void release() noexcept { held_.emplace<std::monostate>(); }

  /// Returns `use(batch or SharedLease)`. Throws `misuse` if the lease is empty, or if it holds a
  /// batch whose slots are not `View`s.
  template <class View = baton::ReadView, class Return = void>
  Return visit(this auto& self, auto use) {
    return std::visit(
        [&]<class Held>(Held& held) -> Return {
          if constexpr (std::is_same_v<const Held, const std::monostate>) {
            misuse("the lease is empty: it was never filled, or has been handed on or released");
          } else if constexpr (std::is_same_v<const Held, const baton::SharedLease> ||
                               requires { requires std::derived_from<decltype(held[0]), View>; }) {
            return use(held);
          } else {
            misuse("the lease is of another kind");
          }
        },
        self.held_);
  }

  template <class View = baton::ReadView>
  [[nodiscard]] View slot(std::size_t position) const {
    return visit<View, View>([position](const auto& held) -> View {
      if constexpr (requires { held[position]; }) {
        return held[position];
      } else {
        return held.template slot<View>(position);
      }
    });
  }

  /// Hands the slots on with the call that suits what is held, and is then empty.
  template <class View>
  void hand_on(auto with_batch, auto with_shared) {
    visit<View>([&]<class Held>(Held& held) {
      if constexpr (std::is_same_v<Held, baton::SharedLease>) {
        with_shared(held);
      } else {
        with_batch(std::move(held));
      }
    });
    release();
  }

  baton::SharedLease& shared() {
    return held_.emplace<baton::SharedLease>(visit<baton::ReadView, baton::SharedLease>(
        [](auto& held) { return baton::SharedLease{std::move(held)}; }));
  }

  /// Returns a C string that lasts until the next one.
  const char* keep_text(std::string text) { return (text_ = std::move(text)).c_str(); }

 private:
  [[noreturn, gnu::cold]] static void misuse(const char* message) {
    baton::c::fail(baton::ErrorCode::misuse, message);
  }

  std::variant<std::monostate, baton::SlotBatch, baton::JobBatch, baton::SampleBatch,
               baton::ResultBatch, baton::SharedLease>
      held_;
  std::string text_;
};

namespace baton::c {

/// Runs the body of a C function on one slot of a lease.
template <class View = ReadView>
baton_code on_slot(const baton_lease* lease, std::size_t position, auto body) {
  return guarded([&] { return body(required(lease, "lease").slot<View>(position)); });
}

}  // namespace baton::c

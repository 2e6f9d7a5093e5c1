#include "shared/util/backoff.hpp"

#include <algorithm>

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr Timeout spin_without_yielding = 3us;
constexpr unsigned spins_per_yield = 128;
constexpr Timeout spin_for_wakeup = 50us;
constexpr Timeout spin_for_fence = 2ms;
constexpr Timeout shortest_nap = 10us;
constexpr Timeout standby_nap = 100us;
constexpr Timeout longest_nap = 1ms;
constexpr Timeout longest_sleep = 25ms;
constexpr Timeout longest_deep_sleep = 100ms;

}  // namespace

Pause Backoff::next(Awaiting what, Timeout quiet, Timeout left) {
  using enum Pause::Kind;
  if (what == Awaiting::fence && quiet < spin_for_fence) {
    // Yield rarely: the GPU needs no core to finish, and a yield often delays noticing that it has.
    return {++spins_ % spins_per_yield == 0 ? yield : spin};
  }
  if (what == Awaiting::moment || (what == Awaiting::wakeup && quiet < spin_for_wakeup)) {
    // Yielding lets the other peer run when there are more processes than cores.
    return {quiet > spin_without_yielding ? yield : spin};
  }
  // Each nap is about a hundredth of the wait so far, which bounds the delay that it adds.
  const auto nap_of = [&](Timeout least) {
    return std::min(std::clamp(quiet / 128, least, longest_nap), left);
  };
  if (what == Awaiting::backlog) {
    return {nap, nap_of(standby_nap)};
  }
  if (what == Awaiting::nothing) {
    return {sleep_until_woken, std::min(longest_deep_sleep, left)};
  }
  return {sleep_until_woken,
          what == Awaiting::fence ? nap_of(shortest_nap) : std::min(longest_sleep, left)};
}

}  // namespace baton::detail

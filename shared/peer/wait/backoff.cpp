#include "shared/peer/wait/backoff.hpp"

#include <thread>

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

void spin(bool yield) {
  // Yielding lets the peer run when there are more processes than cores.
  if (yield) {
    std::this_thread::yield();
    return;
  }
#if defined(__x86_64__)
  __builtin_ia32_pause();
#endif
}

}  // namespace

void Backoff::pause(Awaiting what, EventCount& wakeup, std::uint32_t seen) {
  const Timeout quiet = now_ - active_;
  const Timeout left = std::max<Timeout>(deadline_ - now_, 0ns);
  // A nap ends late by about a hundredth of the wait so far.
  const Timeout least = what == Awaiting::backlog ? standby_nap : shortest_nap;
  const Timeout nap = std::min(std::clamp(quiet / 128, least, longest_nap), left);
  if (what == Awaiting::moment || (what == Awaiting::fence && quiet < spin_for_fence) ||
      (what == Awaiting::wakeup && quiet < spin_for_wakeup)) {
    // A GPU needs no core to pass its fence, and a yield would often be what notices it late.
    spin(what == Awaiting::fence ? ++spins_ % spins_per_yield == 0 : quiet > spin_without_yielding);
  } else if (what == Awaiting::fence) {
    wakeup.wait(seen, nap);
  } else if (what == Awaiting::backlog) {
    std::this_thread::sleep_for(nap);
  } else {
    wakeup.wait(seen, std::min(longest_sleep, left));
  }
  resume();
  if (wakeup.count() != seen) {
    active_ = now_;
  }
}

}  // namespace baton::detail

#include "shared/os/event_count.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace baton::detail {

void EventCount::notify() {
  std::uint32_t before = word_.load(std::memory_order_relaxed);
  while (!word_.compare_exchange_weak(before, (before | sleeper) + 1)) {
  }
  if ((before & sleeper) != 0) {
    syscall(SYS_futex, &word_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
  }
}

void EventCount::wait(std::uint32_t seen, Timeout limit) {
  const std::uint32_t asleep = seen | sleeper;
  if (!word_.compare_exchange_strong(seen, asleep) && seen != asleep) {
    return;
  }
  constexpr long second = 1'000'000'000;
  const timespec relative{limit.count() / second, limit.count() % second};
  syscall(SYS_futex, &word_, FUTEX_WAIT, asleep, &relative, nullptr, 0);
}

}  // namespace baton::detail

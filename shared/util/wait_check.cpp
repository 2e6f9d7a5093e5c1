#include <baton/support/clock.hpp>
#include <baton/wait.hpp>

namespace baton {

namespace {
thread_local WaitCheck* newest = nullptr;
}

WaitCheck::WaitCheck(std::function<void(Timeout)> check)
    : check_{std::move(check)},
      outer_{std::exchange(newest, this)},
      start_{detail::Clock::now()},
      checked_{start_} {}

WaitCheck::~WaitCheck() { newest = outer_; }

void WaitCheck::run_if_due(detail::Instant now) {
  constexpr std::chrono::milliseconds period{50};
  WaitCheck* const current = newest;
  if (current != nullptr && current->check_ && now - current->checked_ >= period) {
    current->checked_ = now;
    // The check may itself call Baton.
    const WaitCheck suspended;
    current->check_(now - current->start_);
  }
}

}  // namespace baton

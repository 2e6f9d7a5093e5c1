#include "shared/peer/wait/wait_loop.hpp"

#include <thread>

namespace baton::detail {

bool Waiter::pause(const Retry& retry) {
  if (time_.expired && !retry.overruns_) {
    return false;
  }
  const Timeout left = std::max(deadline_ - time_.now, Timeout::zero());
  const Pause pause = backoff_.next(retry.what_, time_.now - active_, left);
  if (pause.kind == Pause::Kind::spin) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  } else if (pause.kind == Pause::Kind::yield) {
    std::this_thread::yield();
  } else if (pause.kind == Pause::Kind::sleep_until_woken && retry.wakeup_ != nullptr) {
    retry.wakeup_->wait(retry.seen_, pause.limit);
  } else {
    std::this_thread::sleep_for(pause.limit);
  }
  const Instant now = Clock::now();
  time_ = {now, now - start_, now >= deadline_};
  active_ = retry.notified() ? now : active_;
  WaitCheck::run_if_due(now);
  return true;
}

}  // namespace baton::detail

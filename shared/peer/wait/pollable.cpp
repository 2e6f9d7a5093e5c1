#include "shared/peer/wait/pollable.hpp"

#include <sys/eventfd.h>

#include "shared/os/thread.hpp"
#include "shared/peer/peer.hpp"

namespace baton::detail {

Pollable::Pollable(const std::shared_ptr<Peer>& peer, Alerts::Call call, Probe probe)
    : peer_{peer}, alerts_{peer->alerts()}, call_{call}, probe_{std::move(probe)} {}

Pollable::Pollable(std::shared_ptr<Alerts> alerts, Alerts::Call call, Probe probe)
    : alerts_{std::move(alerts)}, call_{call}, probe_{std::move(probe)} {}

void Pollable::stop() {
  if (!thread_.joinable()) {
    return;
  }
  std::unique_lock lock{mutex_};
  is_stopping_ = true;
  sleeps_on_->notify();
  const int fd = fd_.exchange(-1);
  lock.unlock();
  thread_.join();
  eventfd_write(fd, 1);
}

int Pollable::descriptor() {
  const std::lock_guard lock{mutex_};
  if (!thread_.joinable()) {
    const int fd = alerts_->descriptor(call_);
    thread_ = start_without_signals([this] { watch(); });
    fd_.store(fd);
    Retry unused;
    update({Clock::now()}, unused, true);
  }
  return fd_.load();
}

void Pollable::update_after_call() noexcept {
  const std::lock_guard lock{mutex_};
  const bool was_readable = is_readable_;
  Retry unused;
  // An interrupt sets the descriptor without this lock, so it may be readable in any case.
  update({Clock::now()}, unused, true);
  if (was_readable && !is_readable_) {
    sleeps_on_->notify();
  }
}

void Pollable::update(const WaitTime& time, Retry& retry, bool may_be_readable) noexcept {
  bool is_ready = true;
  try {
    is_ready = alerts_->is_interrupted() || probe_(time, retry) != Status::timed_out;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The call meets the same error, and reports it.
  }
  if (eventfd_t count = 0; may_be_readable && !is_ready) {
    eventfd_read(fd_.load(), &count);
    is_readable_ = false;
    is_ready = alerts_->is_interrupted();  // That read may have undone an interrupt's write.
  }
  if (is_ready && !std::exchange(is_readable_, true)) {
    eventfd_write(fd_.load(), 1);
  }
}

void Pollable::watch() {
  while (wait_for(forever, std::bind_front(&Pollable::watch_once, this)) != Status::closed) {
  }
}

Status Pollable::watch_once(const WaitTime& time, Retry& retry) {
  std::shared_ptr<Peer> earlier;  // If it is the last, it must end after the lock.
  const std::lock_guard lock{mutex_};
  earlier = std::exchange(keeps_mapped_, is_stopping_ ? nullptr : peer_.lock());
  sleeps_on_ = &cleared_;
  if (is_stopping_) {
    return Status::closed;
  }
  const bool was_readable = is_readable_;
  update(time, retry, was_readable);
  if (is_readable_ && !was_readable) {
    return Status::ok;  // The next wait starts with short pauses again.
  }
  if (is_readable_ || retry.watched() == nullptr) {
    earlier = std::exchange(keeps_mapped_, nullptr);
    retry.watch(cleared_);
    return retry.after(Awaiting::nothing);
  }
  sleeps_on_ = retry.watched();
  // Spinning for another peer's call would take the core from the event loop.
  return retry.awaits() == Awaiting::fence ? Status::timed_out : retry.after(Awaiting::nothing);
}

}  // namespace baton::detail

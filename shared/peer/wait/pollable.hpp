#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "shared/peer/wait/alerts.hpp"

namespace baton::detail {

class Peer;

/// Keeps a descriptor readable while one of an endpoint's calls would not block. Neither a futex
/// nor a GPU can wake a descriptor, so a thread waits in the call's place. It costs nothing until
/// `descriptor` is called. Thread-safe.
class Pollable {
 public:
  /// A step that takes nothing, and gives `timed_out` just if the call would block.
  using Probe = std::move_only_function<Status(const WaitTime&, Retry&)>;

  Pollable(const std::shared_ptr<Peer>& peer, Alerts::Call call, Probe probe);
  /// For a probe that watches no channel, and so is repeated now and then.
  Pollable(std::shared_ptr<Alerts> alerts, Alerts::Call call, Probe probe);
  Pollable(const Pollable&) = delete;
  Pollable& operator=(const Pollable&) = delete;
  ~Pollable() { stop(); }

  int descriptor();
  /// Ends for good, and leaves the descriptor readable, as the call now gives `closed` at once.
  void stop();
  /// Call when the call has returned, so that the descriptor is right at once.
  void after_call() noexcept {
    if (fd_.load(std::memory_order_relaxed) >= 0) [[unlikely]] {
      update_after_call();
    }
  }

 private:
  void update_after_call() noexcept;
  /// Probes, and sets or clears the descriptor. Call it with the lock held.
  void update(const WaitTime& time, Retry& retry, bool may_be_readable) noexcept;
  void watch();
  /// One step of the thread's wait. It returns `timed_out` until the thread is to end.
  Status watch_once(const WaitTime& time, Retry& retry);

  std::weak_ptr<Peer> peer_;
  std::shared_ptr<Alerts> alerts_;
  Alerts::Call call_;
  std::atomic<int> fd_{-1};

  std::mutex mutex_;  ///< Guards all that follows.
  Probe probe_;
  bool is_readable_ = false;
  bool is_stopping_ = false;
  EventCount cleared_{};
  EventCount* sleeps_on_ = &cleared_;
  std::shared_ptr<Peer> keeps_mapped_;  ///< Set while `sleeps_on_` may lie in the segment.
  std::thread thread_;
};

}  // namespace baton::detail

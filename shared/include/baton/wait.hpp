#pragma once

#include <baton/error.hpp>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace baton {

/// How long a call may block. With zero or less, it tries once and returns.
using Timeout = std::chrono::nanoseconds;
/// The timeout that never runs out.
inline constexpr Timeout forever = Timeout::max();

/// How a wait ended.
enum class Status {
  ok,             ///< The wait succeeded.
  timed_out,      ///< Nothing came before the timeout.
  closed,         ///< The channel or this object has closed, and nothing more will come.
  owner_lost,     ///< The channel's owner died.
  collect_first,  ///< No slot can become free until this thread collects a result.
  finished,       ///< Every producer has finished, and no job is left for this consumer.
  overdue,        ///< A job has passed its deadline: see `Producer::overdue`.
  lost,           ///< The next job died with its producer: see `ChannelOptions::ordered`.
  exhausted,      ///< Nothing can come until this process drops some views: see SharedLease.
  interrupted,    ///< The program called `interrupt`. Nothing was taken or lost.
  reconnected,    ///< It has attached to the name's next owner: see `ConsumerOptions::reconnect`.
};

/// Returns a short text for the status.
[[nodiscard]] std::string_view to_string(Status status);

/// Lets a program interrupt Baton's waits, for example on a signal.
///
/// While it lives, every wait in the thread that made it calls `check` about every 50 ms, with the
/// time since the WaitCheck was made. `check` can end the wait by throwing, and no job is lost.
/// Only a thread's newest WaitCheck is called. No call blocks unless `check` does.
class WaitCheck {
 public:
  /// Installs `check` for this thread. An empty function suspends the older checks.
  explicit WaitCheck(std::function<void(Timeout)> check = {});
  WaitCheck(const WaitCheck&) = delete;
  WaitCheck& operator=(const WaitCheck&) = delete;
  /// Restores this thread's previous check.
  ~WaitCheck();

  /// Calls this thread's check if it is due, and passes on whatever that throws.
  static void run_if_due(std::chrono::steady_clock::time_point now);

 private:
  std::function<void(Timeout)> check_;
  WaitCheck* outer_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point checked_;
};

/// Holds either a value, or the Status that says why a wait gave none. No call blocks.
template <class T>
class [[nodiscard]] Maybe {
 public:
  /// Holds a value, with the status `ok`.
  Maybe(T value) : value_{std::move(value)} {}
  /// Holds no value, for this reason.
  Maybe(Status status) : status_{status} {}

  /// Returns whether it holds a value.
  explicit operator bool() const noexcept { return value_.has_value(); }
  /// Returns `ok` if it holds a value, and otherwise the reason why it holds none.
  [[nodiscard]] Status status() const noexcept { return status_; }

  /// Returns the value. Throws `misuse`, naming the status, if there is none.
  T& operator*() & {
    if (!value_) {
      throw Error{ErrorCode::misuse, "the wait gave no value: " + std::string{to_string(status_)}};
    }
    return *value_;
  }
  /// Moves the value out. Throws `misuse` if there is none.
  T operator*() && { return std::move(**this); }
  /// Returns a pointer to the value. Throws `misuse` if there is none.
  T* operator->() { return &**this; }

 private:
  std::optional<T> value_;
  Status status_ = Status::ok;
};

}  // namespace baton

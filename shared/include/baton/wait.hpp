#pragma once

#include <baton/error.hpp>
#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace baton {

/// Zero or less looks once and does not wait.
using Timeout = std::chrono::nanoseconds;
inline constexpr Timeout forever = Timeout::max();

/// How a wait ended.
enum class Status {
  ok,
  timed_out,
  closed,         ///< The channel was closed and nothing more will come.
  owner_lost,     ///< The owner died.
  collect_first,  ///< Only this thread's own `collect` could free a slot.
  finished,       ///< Every producer has finished, and no job is left for this consumer.
  overdue,        ///< A job has passed its deadline: see `Producer::overdue`.
  lost,           ///< The next job died with its producer: see `ChannelOptions::ordered`.
  exhausted,      ///< Nothing can come until this process drops some views: see `SharedLease`.
};

[[nodiscard]] std::string_view to_string(Status status);

/// While it lives, each Baton wait of the thread that made it calls `check` about every 50 ms, with
/// the time that has passed since. `check` can end the wait by throwing, which loses nothing. The
/// newest one counts, and one without a function suspends the others.
class WaitCheck {
 public:
  explicit WaitCheck(std::function<void(Timeout)> check = {});
  WaitCheck(const WaitCheck&) = delete;
  WaitCheck& operator=(const WaitCheck&) = delete;
  ~WaitCheck();

  /// Calls this thread's check, if one is due.
  static void run_if_due(std::chrono::steady_clock::time_point now);

 private:
  std::function<void(Timeout)> check_;
  WaitCheck* outer_;
  std::chrono::steady_clock::time_point start_;
  std::chrono::steady_clock::time_point checked_;
};

/// A value, or the reason why a wait gave none. Dereferencing an empty one throws that reason.
template <class T>
class [[nodiscard]] Maybe {
 public:
  Maybe(T value) : value_{std::move(value)} {}
  Maybe(Status status) : status_{status} {}

  explicit operator bool() const noexcept { return value_.has_value(); }
  [[nodiscard]] Status status() const noexcept { return status_; }

  T& operator*() & {
    if (!value_) {
      throw Error{ErrorCode::misuse, "the wait gave no value: " + std::string{to_string(status_)}};
    }
    return *value_;
  }
  T operator*() && { return std::move(**this); }
  T* operator->() { return &**this; }

 private:
  std::optional<T> value_;
  Status status_ = Status::ok;
};

}  // namespace baton

#pragma once

#include "consumer/weights/windows.hpp"

namespace baton::detail {

/// Subscribes to whichever channel of weights has a name, and finds its newest version.
class Follower {
 public:
  Follower(std::string_view name, std::string socket);

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Returns whether a version is waiting to be taken.
  bool wait(Timeout timeout);
  /// Waits for a version, and has `use(lease)` move it away. If that throws, the version stays for
  /// the next call, unless a newer one comes. Returns false if the time runs out.
  bool take(Timeout timeout, const std::function<void(RawLease&)>& use);
  /// Thread-safe.
  [[nodiscard]] bool publisher_is_alive() const;

 private:
  /// Whether a version has come from an owner that is now stopped.
  [[nodiscard]] bool is_held_up() const;

  std::string name_;
  std::string socket_;
  ForkGuard fork_guard_;
  std::unique_ptr<Receiver> receiver_;  ///< Null between two channels.
  RawLease newest_;
};

}  // namespace baton::detail

#pragma once

#include "consumer/weights/windows.hpp"

namespace baton::detail {

/// Subscribes to whichever channel of weights has a name, and finds its newest version.
class Follower {
 public:
  Follower(std::string_view name, std::string socket);

  /// Returns whether there is a `newest` version. It stays, even if its publisher ends, until it is
  /// moved away or a newer one comes.
  bool wait(Timeout timeout);
  [[nodiscard]] RawLease& newest() { return newest_; }
  /// Thread-safe.
  [[nodiscard]] bool publisher_is_alive() const;

 private:
  std::string name_;
  std::string socket_;
  ForkGuard fork_guard_;
  std::unique_ptr<Receiver> receiver_;  ///< Null between two channels.
  RawLease newest_;
};

}  // namespace baton::detail

// The Unix socket of a channel, as a file.
#pragma once

#include <optional>
#include <string>

#include "shared/os/fork.hpp"

namespace baton::detail {

/// Throws `invalid_argument` unless `path` can name a socket.
void require_valid_socket(const std::string& path);

/// A connection that never blocks; empty if nobody listens at `path`. Throws `timed_out` if
/// too many are waiting there already.
Descriptor connect_socket(const std::string& path);

/// Removes the socket at `path` if nobody listens on it. Leaves any other file, and accepts an
/// empty path.
void remove_socket_if_dead(const std::string& path);

/// A listening socket that only this user, and the group if there is one, can connect to.
class Listener {
 public:
  /// Replaces a dead owner's socket, and throws `name_in_use` for a live one's.
  Listener(std::string path, std::optional<gid_t> group);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  [[nodiscard]] bool has_caller() const;
  /// Empty if nobody is waiting, or if this process may open no more files. The connection never
  /// blocks.
  [[nodiscard]] Descriptor accept() const;
  /// Whether its path still leads to it.
  [[nodiscard]] bool has_its_name() const { return still_names(path_, file_); }

 private:
  std::string path_;
  UninheritedDescriptor socket_;
  Descriptor file_;  ///< Tells our file from a later one at the same path.
};

}  // namespace baton::detail

#pragma once

#include <baton/support/descriptor.hpp>
#include <functional>
#include <optional>
#include <string>

#include "cli/supervise/output.hpp"

namespace baton::cli {

/// Called with STDOUT_FILENO or STDERR_FILENO and each line that a child writes there. Returns the
/// text to print on that stream.
using LineFilter = std::function<std::string(int, std::string_view)>;

/// Passes one stream of one child on to the launcher's output. It reads only while that has room,
/// so a slow reader slows the child, as it would without the launcher.
class Relay {
 public:
  Relay(int stream, support::Descriptor pipe, LineFilter filter);

  [[nodiscard]] int pipe() const { return pipe_.get(); }
  /// Whether `pass_on` should be called. `urgent` is as for `Output::has_room`.
  [[nodiscard]] bool may_read(const Output& output, bool urgent) const;
  void pass_on(const Output& output);

  /// The child has gone, so the stream ends with what is in the pipe now. A daemon that the child
  /// started could keep the pipe itself open for ever.
  void note_exit();
  [[nodiscard]] bool ended() const { return !pipe_; }

 private:
  int stream_;
  support::Descriptor pipe_;
  LineFilter filter_;
  std::string unfinished_;
  std::optional<std::size_t> bytes_left_;  ///< Known once the child has gone.
};

}  // namespace baton::cli

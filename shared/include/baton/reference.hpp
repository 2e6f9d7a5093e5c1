#pragma once

#include <baton/status.hpp>
#include <memory>
#include <string_view>

namespace baton {

/// Records that this process may still use a channel, so that the owner can keep the channel open
/// for just as long as anyone needs it. It does not attach as a peer or start CUDA. It ends with
/// its process, however that dies, and a forked child inherits a copy. It is thread-safe, and no
/// call blocks.
class Reference {
 public:
  /// Refers to the channel of this name, or to nothing if there is none.
  explicit Reference(std::string_view name);

  /// Returns a file descriptor that counts as a reference in any process that inherits it, or -1 if
  /// this refers to nothing.
  [[nodiscard]] int descriptor() const;
  /// Counts one more reference, on behalf of a process that has yet to make its own.
  void lend() const;
  /// Removes one reference that `lend` counted. That process calls this once it has made its own.
  void redeem() const;
  /// Returns whether the channel's owner lives and has not closed it.
  [[nodiscard]] bool is_open() const;
  /// Returns the channel's slots by state, or zeros if this refers to nothing.
  [[nodiscard]] SlotCounts slots() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace baton

#pragma once

#include "shared/peer/attach/admission.hpp"

namespace baton::detail {

/// Looks for the owner that comes after the one that a peer attached to. Thread-safe.
class NextOwner {
 public:
  NextOwner(const Peer& first, AttachRequest request);

  /// Whether the name has a live owner other than the last.
  [[nodiscard]] bool exists() const;
  /// Attaches to it, with the first peer's interrupts and descriptors. Null if there is none.
  std::shared_ptr<Peer> attach();

 private:
  std::string name_;
  AttachRequest request_;
  std::shared_ptr<Alerts> alerts_;
  /// An owner that is closing is still alive, and is known by when it made its channel.
  std::atomic<std::uint64_t> last_created_ns_;
};

}  // namespace baton::detail

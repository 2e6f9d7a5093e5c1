// What readers and receivers of weights need to subscribe, and to show a buffer in a window.
#pragma once

#include "consumer/receive/receiver.hpp"
#include "shared/backend/window.hpp"

namespace baton::detail {

/// Subscribes to every buffer of the channel, if that comes in time and `require_kind` accepts it.
std::unique_ptr<Receiver> subscribe(std::string_view name, const std::string& socket,
                                    Timeout timeout, void (*require_kind)(const Segment&));

/// The chunk that a buffer has to itself. Since it was received, it needs nothing from the owner.
class WholeChunk {
 public:
  /// Throws `incompatible` if the buffer shares one.
  explicit WholeChunk(const RawLease& buffer);

  [[nodiscard]] std::size_t index() const { return index_; }
  [[nodiscard]] std::size_t bytes() const { return mapped_.bytes; }
  void show_in(Window& window) const { window.show(imports_.descriptor_of(index_), bytes()); }
  /// Maps it for as long as the result lives, with all that a Window promises.
  [[nodiscard]] std::shared_ptr<const std::byte> view() const;

 private:
  Imports& imports_;
  int device_;
  std::size_t index_ = 0;
  Device::Extent mapped_{};
};

/// On this GPU, or with -1 on the host.
std::unique_ptr<Window> open_window(int device, std::size_t bytes);

}  // namespace baton::detail

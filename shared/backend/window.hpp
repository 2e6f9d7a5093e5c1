#pragma once

#include <baton/support/descriptor.hpp>
#include <cstddef>
#include <memory>

namespace baton::detail {

/// A range of addresses that shows one chunk after another, always from its start. No write through
/// it reaches the chunk: on a GPU it is read-only, and on the host copy-on-write.
///
/// It leaves a chunk only once all of this process's work on the GPU has finished.
class Window {
 public:
  virtual ~Window() = default;

  [[nodiscard]] virtual std::byte* data() const = 0;
  /// Replaces what it showed with a chunk of this size, which must fit.
  virtual void show(const Descriptor& chunk, std::size_t bytes) = 0;
};

// `bytes` is a multiple of the size that chunks come in.
std::unique_ptr<Window> open_host_window(std::size_t bytes);
std::unique_ptr<Window> open_gpu_window(int ordinal, std::size_t bytes);

/// Keeps `mapping` until the result has gone, and all of this process's work on the GPU has
/// finished.
std::shared_ptr<void> keep_for_kernels(int ordinal, const std::shared_ptr<void>& mapping);

}  // namespace baton::detail

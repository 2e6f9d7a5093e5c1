#pragma once

#include <baton/support/descriptor.hpp>
#include <cstddef>
#include <functional>
#include <memory>

namespace baton::detail {

/// A range of addresses that shows one chunk after another, always from its start. No write through
/// it reaches the chunk: on a GPU it is read-only, and on the host copy-on-write.
///
/// It leaves a chunk only once all of this process's work on the GPU has finished.
class Window {
 public:
  /// The two ways to reach a chunk's memory. Each back end needs one.
  struct Chunk {
    std::byte* mapped;  ///< Where this process has imported it.
    std::function<Descriptor()> fetch;
    std::size_t bytes;
  };

  virtual ~Window() = default;

  [[nodiscard]] virtual std::byte* data() const = 0;
  /// Replaces what it showed, which stays if `fetch` throws. The chunk must fit.
  virtual void show(const Chunk& chunk) = 0;
};

// `bytes` is a multiple of the size that chunks come in.
std::unique_ptr<Window> open_host_window(std::size_t bytes);
std::unique_ptr<Window> open_gpu_window(int ordinal, std::size_t bytes);

}  // namespace baton::detail

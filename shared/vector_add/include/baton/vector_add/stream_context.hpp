#pragma once

#include <baton/device.hpp>
#include <chrono>
#include <functional>
#include <memory>

namespace baton::vector_add {

/// Where a run's memory is.
struct Place {
  Backend backend = Backend::host;
  int device = 0;
};

using Seconds = std::chrono::duration<double>;

/// One stream on a GPU, or the calling thread on the host, with the copies and timing that the
/// vector-add programs need. For a GPU it makes that the thread's current device.
class StreamContext {
 public:
  static std::unique_ptr<StreamContext> open(const Place& place);
  virtual ~StreamContext() = default;

  [[nodiscard]] virtual Stream stream() const = 0;
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate(std::size_t bytes) = 0;
  /// Host memory that copies fast.
  [[nodiscard]] virtual std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) = 0;
  /// Copies in stream order, and waits for it.
  virtual void copy(void* target, const void* source, std::size_t bytes) = 0;
  virtual void finish() = 0;
  /// How long the work that `enqueue` starts takes: by CUDA events on a GPU.
  virtual Seconds time(const std::function<void()>& enqueue) = 0;
};

}  // namespace baton::vector_add

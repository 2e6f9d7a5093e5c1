#pragma once

#include <baton/device.hpp>
#include <baton/support/cuda.hpp>
#include <map>
#include <memory>
#include <mutex>

#include "shared/protocol/layout.hpp"

struct CUctx_st;

namespace baton::detail {

/// A pool for stream-ordered allocations, which holds on to `kept_bytes` of those that are freed.
OwnedMemoryPool make_memory_pool(int ordinal, std::uint64_t kept_bytes);

/// The primary context of one GPU.
class Gpu {
 public:
  /// Throws `no_device`, with the reason, if there is no such GPU.
  explicit Gpu(int ordinal);
  /// The same, without asking CUDA again.
  static const Gpu& remembered(int ordinal);

  [[nodiscard]] int ordinal() const { return ordinal_; }

  /// Waits for all of this process's work on the GPU. Unlike cudaDeviceSynchronize, it leaves a
  /// graph capture intact.
  void wait_for_all_work() const noexcept;

  /// Makes the GPU current, and restores the thread's context afterwards. If the thread had none it
  /// keeps this one: cudaSetDevice could only "restore" it by creating a context on GPU 0.
  /// Calls within it leave alone a graph that any thread is capturing on other streams.
  class Scope {
   public:
    explicit Scope(const Gpu& gpu) noexcept;
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    RelaxedCapture relaxed_;
    CUctx_st* restore_ = nullptr;
  };

 private:
  int ordinal_;
  CUctx_st* context_ = nullptr;
};

/// Calls `make()` once for each GPU, with that GPU current, and returns the handle that it made.
/// The handle is never released.
template <class Make>
auto for_process_life(int ordinal, Make make) {
  static std::mutex mutex;
  static auto* const handles = new std::map<int, decltype(make())>;
  const std::lock_guard lock{mutex};
  auto& handle = (*handles)[ordinal];
  if (!handle) {
    const Gpu::Scope scope{Gpu::remembered(ordinal)};
    handle = make();
  }
  return handle.get();
}

/// Lets the GPU, which must be current, reach host memory for as long as the result lives.
std::shared_ptr<void> pin(const Gpu& gpu, void* memory, std::size_t bytes);

/// The number of visible GPUs. Throws `no_device`, with the reason, if it is zero.
int count_gpus();
GpuUuid uuid_of_gpu(int ordinal);
int gpu_attribute(cudaDeviceAttr attribute, int ordinal);

}  // namespace baton::detail

#include <baton/support/fail.hpp>

#include "shared/backend/cuda/gpu.hpp"
#include "shared/backend/stash_backend.hpp"

namespace baton::detail {

namespace {

cudaMemPool_t stash_pool(int device) {
  return for_process_life(device, [device] {
    // Getting memory back from the driver takes a hundred times as long as reusing it.
    constexpr std::uint64_t kept_bytes = std::uint64_t{64} << 20;
    OwnedMemoryPool pool = make_memory_pool(device, kept_bytes);
    // Otherwise an allocation could wait for an earlier free, and so for the program's own streams.
    int allowed = 0;
    check_cuda(
        cudaMemPoolSetAttribute(pool.get(), cudaMemPoolReuseAllowInternalDependencies, &allowed),
        "create a memory pool");
    return pool;
  });
}

/// A stream that is used only for allocating, so that waiting for it takes no time.
Stream allocating_stream(int device) {
  return for_process_life(device, [] { return make_stream(); });
}

Stream freeing_stream(int device) {
  return for_process_life(device, [] { return make_stream(); });
}

}  // namespace

SharedEvent record_event(int device, Stream stream) {
  const Gpu::Scope scope{Gpu::remembered(device)};
  SharedEvent event = make_event(cudaEventDisableTiming);
  check_cuda(cudaEventRecord(event.get(), stream), "record an event");
  return event;
}

bool event_has_passed(int device, const SharedEvent& event, bool wait) {
  const Gpu::Scope scope{Gpu::remembered(device)};
  return check_finished(wait ? cudaEventSynchronize(event.get()) : cudaEventQuery(event.get()),
                        "wait for a copy");
}

std::byte* allocate_stash(int device, std::size_t bytes) {
  const Gpu::Scope scope{Gpu::remembered(device)};
  Stream stream = allocating_stream(device);
  void* memory = nullptr;
  if (const cudaError_t error = cudaMallocFromPoolAsync(&memory, bytes, stash_pool(device), stream);
      error != cudaSuccess) {
    fail_cuda(error, concat("allocate ", readable_bytes(bytes), " on the GPU"));
  }
  check_cuda(cudaStreamSynchronize(stream), "allocate on the GPU");
  return static_cast<std::byte*>(memory);
}

void free_stash(int device, std::byte* memory, std::span<const SharedEvent> after) noexcept {
  try {
    const Gpu::Scope scope{Gpu::remembered(device)};
    Stream stream = freeing_stream(device);
    for (const SharedEvent& event : after) {
      check_cuda(cudaStreamWaitEvent(stream, event.get()), "free GPU memory");
    }
    check_cuda(cudaFreeAsync(memory, stream), "free GPU memory");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // After a fault, after a fork or at exit, the memory goes with the process.
  }
}

}  // namespace baton::detail

// Checked calls of the CUDA runtime, and owners of its handles. It needs the toolkit's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <baton/support/namespace.hpp>
#include <memory>
#include <string_view>
#include <type_traits>

namespace baton::support {

/// Returns advice on what a user can do about the error, starting with "; ", or an empty string.
std::string_view remedy_for(cudaError_t error);
/// Throws an Error for a failed CUDA call, with the message "cannot ACTION: CAUSE; REMEDY".
[[noreturn]] void fail_cuda(cudaError_t error, std::string_view action);

/// Calls `fail_cuda` unless `error` is `cudaSuccess`.
inline void check_cuda(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) {
    fail_cuda(error, action);
  }
}

/// Returns whether a CUDA query reported that the work has finished. Calls `fail_cuda` for any
/// error other than `cudaErrorNotReady`.
inline bool check_finished(cudaError_t error, std::string_view action) {
  if (error == cudaErrorNotReady) {
    return false;
  }
  check_cuda(error, action);
  return true;
}

/// A `std::unique_ptr` that owns a CUDA handle, and calls `Destroy` on it.
template <class Handle, auto Destroy>
using CudaOwner = std::unique_ptr<std::remove_pointer_t<Handle>,
                                  std::integral_constant<decltype(Destroy), Destroy>>;
using OwnedStream = CudaOwner<cudaStream_t, cudaStreamDestroy>;        ///< Owns a stream.
using OwnedEvent = CudaOwner<cudaEvent_t, cudaEventDestroy>;           ///< Owns an event.
using OwnedMemoryPool = CudaOwner<cudaMemPool_t, cudaMemPoolDestroy>;  ///< Owns a memory pool.
using DeviceMemory = CudaOwner<void*, cudaFree>;                       ///< Owns GPU memory.
using PinnedMemory = CudaOwner<void*, cudaFreeHost>;                   ///< Owns pinned memory.

/// Returns a new non-blocking stream on the current device. Throws as `check_cuda` does.
OwnedStream make_stream();
/// Returns a new event with these flags on the current device. Throws as `check_cuda` does.
OwnedEvent make_event(unsigned flags);
/// Returns memory on the current device, from `cudaMalloc`, which may wait for the GPU. Throws as
/// `check_cuda` does.
DeviceMemory allocate_device(std::size_t bytes);
/// Returns pinned host memory. Allocating it may wait for the GPU. Throws as `check_cuda` does.
PinnedMemory allocate_pinned(std::size_t bytes);

}  // namespace baton::support

// Checked calls of the CUDA runtime, and owners of its handles. It needs the toolkit's headers.
#pragma once

#include <cuda_runtime_api.h>

#include <baton/support/namespace.hpp>
#include <memory>
#include <string_view>
#include <type_traits>

namespace baton::support {

/// What a user can do about an error, starting with "; ", or nothing.
std::string_view remedy_for(cudaError_t error);
[[noreturn]] void fail_cuda(cudaError_t error, std::string_view action);

/// Throws "cannot <action>: <cause>; <remedy>".
inline void check_cuda(cudaError_t error, std::string_view action) {
  if (error != cudaSuccess) {
    fail_cuda(error, action);
  }
}

/// True if a query says "finished", false if "not yet"; throws otherwise.
inline bool check_finished(cudaError_t error, std::string_view action) {
  if (error == cudaErrorNotReady) {
    return false;
  }
  check_cuda(error, action);
  return true;
}

template <class Handle, auto Destroy>
using CudaOwner = std::unique_ptr<std::remove_pointer_t<Handle>,
                                  std::integral_constant<decltype(Destroy), Destroy>>;
using OwnedStream = CudaOwner<cudaStream_t, cudaStreamDestroy>;
using OwnedEvent = CudaOwner<cudaEvent_t, cudaEventDestroy>;
using OwnedMemoryPool = CudaOwner<cudaMemPool_t, cudaMemPoolDestroy>;
using DeviceMemory = CudaOwner<void*, cudaFree>;
using PinnedMemory = CudaOwner<void*, cudaFreeHost>;

// These use the calling thread's current device.
OwnedStream make_stream();
OwnedEvent make_event(unsigned flags);
DeviceMemory allocate_device(std::size_t bytes);
PinnedMemory allocate_pinned(std::size_t bytes);

}  // namespace baton::support

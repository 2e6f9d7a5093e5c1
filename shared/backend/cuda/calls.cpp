#include <baton/support/cuda.hpp>
#include <baton/support/fail.hpp>

namespace baton::support {

std::string_view remedy_for(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return "; free GPU memory, or ask for less";
    case cudaErrorDevicesUnavailable:
      return "; the GPU's compute mode may admit only one process (see `baton doctor`)";
    case cudaErrorMapBufferObjectFailed:
    case cudaErrorDeviceUninitialized:
      return "; peers need the same user, /dev/shm and PID namespace, or else cuda-vmm (see `baton "
             "doctor`)";
    case cudaErrorPeerAccessUnsupported:
      return "; work on the pool's GPU, or make both visible and set `copy`";
    case cudaErrorInitializationError:
      return "; CUDA cannot be used in a child forked after it started: use exec or posix_spawn";
    case cudaErrorNoKernelImageForDevice:
      return "; Baton's kernels need compute capability 7.5 or newer";
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorAssert:
      return "; a kernel of this process faulted, and only a new process can use the GPU again";
    default:
      return "";
  }
}

void fail_cuda(cudaError_t error, std::string_view action) {
  // Clear the error: it is thrown here, and must not also surface in the caller's next launch
  // check.
  static_cast<void>(cudaGetLastError());
  fail(error == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::cuda, "cannot ",
       action, ": ", cudaGetErrorString(error), " (", cudaGetErrorName(error), ")",
       remedy_for(error));
}

OwnedStream make_stream() {
  cudaStream_t stream = nullptr;
  check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return OwnedStream{stream};
}

OwnedEvent make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check_cuda(cudaEventCreateWithFlags(&event, flags), "create an event");
  return OwnedEvent{event};
}

DeviceMemory allocate_device(std::size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMalloc(&memory, bytes), concat("allocate ", readable_bytes(bytes), " on the GPU"));
  return DeviceMemory{memory};
}

PinnedMemory allocate_pinned(std::size_t bytes) {
  void* memory = nullptr;
  check_cuda(cudaMallocHost(&memory, bytes), concat("pin ", readable_bytes(bytes)));
  return PinnedMemory{memory};
}

}  // namespace baton::support

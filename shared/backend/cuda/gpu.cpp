#include "shared/backend/cuda/gpu.hpp"

#include <baton/device.hpp>
#include <baton/support/fail.hpp>
#include <bit>
#include <cstdlib>
#include <optional>

#include "shared/backend/backend.hpp"
#include "shared/backend/cuda/driver.hpp"

namespace baton::detail {

namespace {

CUcontext current_context() {
  CUcontext context = nullptr;
  BATON_DRIVER(cuCtxGetCurrent)(&context);
  return context;
}

void make_current(CUcontext context) { BATON_DRIVER(cuCtxSetCurrent)(context); }

void exchange_capture_mode(int& mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(mode);
  BATON_DRIVER(cuThreadExchangeStreamCaptureMode)(&exchanged);
  mode = exchanged;
}

void require_gpu(int ordinal) {
  if (const int count = count_gpus(); ordinal < 0 || ordinal >= count) {
    fail(ErrorCode::no_device, "there is no GPU ", ordinal, ": this process sees ", count,
         ", numbered from 0 (see `baton devices`)");
  }
}

cudaDeviceProp properties_of(int ordinal) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, ordinal), "read the GPU's properties");
  return properties;
}

}  // namespace

void* find_driver_function(const char* name) {
  void* function = nullptr;
  constexpr unsigned as_of_version = 12'000;
  check_cuda(cudaGetDriverEntryPointByVersion(name, &function, as_of_version, cudaEnableDefault),
             "load the CUDA driver");
  if (function == nullptr) {
    fail(ErrorCode::no_device, "the CUDA driver lacks ", name, "; update it");
  }
  return function;
}

const Gpu& Gpu::remembered(int ordinal) {
  thread_local std::optional<Gpu> last;
  if (!last || last->ordinal() != ordinal) {
    last.emplace(ordinal);
  }
  return *last;
}

OwnedMemoryPool make_memory_pool(int ordinal, std::uint64_t kept_bytes) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t made = nullptr;
  check_cuda(cudaMemPoolCreate(&made, &properties), "create a memory pool");
  OwnedMemoryPool pool{made};
  check_cuda(cudaMemPoolSetAttribute(made, cudaMemPoolAttrReleaseThreshold, &kept_bytes),
             "create a memory pool");
  return pool;
}

std::shared_ptr<void> pin(const Gpu& gpu, void* memory, std::size_t bytes) {
  check_cuda(cudaHostRegister(memory, bytes, cudaHostRegisterMapped),
             "pin " + readable_bytes(bytes));
  return {memory, [gpu](void* pinned) {
            const Gpu::Scope scope{gpu};
            static_cast<void>(cudaHostUnregister(pinned));
          }};
}

int count_gpus() {
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaSuccess && count > 0) {
    return count;
  }
  static_cast<void>(cudaGetLastError());
  int driver = 0;
  static_cast<void>(cudaDriverGetVersion(&driver));
  if (error == cudaErrorStubLibrary || (error == cudaErrorInsufficientDriver && driver == 0)) {
    fail(ErrorCode::no_device,
         "no NVIDIA driver is installed; install one, or use the host back end");
  }
  if (error == cudaErrorInsufficientDriver) {
    fail(ErrorCode::no_device, "the NVIDIA driver is too old: it supports CUDA ",
         spell_cuda_version(driver), ", and Baton was built with ",
         spell_cuda_version(CUDART_VERSION), "; update the driver, or build with an older toolkit");
  }
  if (error != cudaSuccess && error != cudaErrorNoDevice) {
    fail(ErrorCode::no_device, "CUDA cannot start: ", cudaGetErrorString(error), remedy_for(error));
  }
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    fail(ErrorCode::no_device, "no GPU is visible: CUDA_VISIBLE_DEVICES is \"", visible,
         "\"; unset it, or name a GPU in it");
  }
  fail(ErrorCode::no_device,
       "the NVIDIA driver finds no GPU; check nvidia-smi and the access to /dev/nvidia*");
}

GpuUuid uuid_of_gpu(int ordinal) { return std::bit_cast<GpuUuid>(properties_of(ordinal).uuid); }

GpuIdentity identify_gpu(int ordinal) {
  require_gpu(ordinal);
  const cudaDeviceProp properties = properties_of(ordinal);
  return {std::bit_cast<GpuUuid>(properties.uuid), properties.totalGlobalMem};
}

int gpu_attribute(cudaDeviceAttr attribute, int ordinal) {
  int value = 0;
  check_cuda(cudaDeviceGetAttribute(&value, attribute, ordinal), "read a GPU attribute");
  return value;
}

Gpu::Gpu(int ordinal) : ordinal_{ordinal} {
  require_gpu(ordinal);
  const RelaxedCapture relaxed;
  CUcontext before = current_context();
  check_cuda(cudaSetDevice(ordinal), concat("use GPU ", ordinal));
  context_ = current_context();
  if (before != nullptr) {
    make_current(before);
  }
}

void Gpu::wait_for_all_work() const noexcept {
  const Scope scope{*this};
  // Unpinning host memory waits for every stream, and needs no GPU memory.
  alignas(4096) std::array<std::byte, 4096> page{};
  if (cudaHostRegister(page.data(), page.size(), cudaHostRegisterMapped) != cudaSuccess ||
      cudaHostUnregister(page.data()) != cudaSuccess) {
    static_cast<void>(cudaDeviceSynchronize());
    static_cast<void>(cudaGetLastError());
  }
}

Gpu::Scope::Scope(const Gpu& gpu) noexcept {
  if (CUcontext current = current_context(); current != gpu.context_) {
    restore_ = current;
    make_current(gpu.context_);
  }
}

Gpu::Scope::~Scope() {
  if (restore_ != nullptr) {
    make_current(restore_);
  }
}

std::size_t available_gpu_memory(int ordinal) {
  const Gpu::Scope scope{Gpu{ordinal}};
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  check_cuda(cudaMemGetInfo(&free_bytes, &total_bytes), "read the GPU's free memory");
  return free_bytes;
}

}  // namespace baton::detail

baton::RelaxedCapture::RelaxedCapture() : mode_{CU_STREAM_CAPTURE_MODE_RELAXED} {
  detail::exchange_capture_mode(mode_);
}

baton::RelaxedCapture::~RelaxedCapture() { detail::exchange_capture_mode(mode_); }

baton::Stream baton::side_stream(int device) {
  return detail::for_process_life(device, [] { return detail::make_stream(); });
}

void baton::copy_async(void* target, const void* source, std::size_t bytes, int device,
                       Stream stream) {
  const detail::Gpu::Scope scope{detail::Gpu::remembered(device)};
  detail::check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream), "copy");
}

void baton::synchronize(int device, Stream stream) {
  const detail::Gpu::Scope scope{detail::Gpu::remembered(device)};
  detail::check_cuda(cudaStreamSynchronize(stream), "finish a stream's work");
}

std::vector<baton::GpuInfo> baton::list_gpus() {
  using namespace detail;
  const int count = count_gpus();
  std::vector<GpuInfo> gpus;
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    const cudaDeviceProp properties = properties_of(ordinal);
    GpuInfo& gpu = gpus.emplace_back();
    gpu.ordinal = ordinal;
    gpu.name = properties.name;
    gpu.uuid = spell_uuid(std::bit_cast<GpuUuid>(properties.uuid));
    gpu.memory_bytes = properties.totalGlobalMem;
    gpu.compute_major = properties.major;
    gpu.compute_minor = properties.minor;
    gpu.unified_addressing = properties.unifiedAddressing != 0;
    gpu.ipc = gpu_attribute(cudaDevAttrIpcEventSupport, ordinal) != 0;
    gpu.shareable = gpu_attribute(cudaDevAttrComputeMode, ordinal) == cudaComputeModeDefault;
    for (int peer = 0; peer < count; ++peer) {
      int reachable = 1;
      if (peer != ordinal) {
        check_cuda(cudaDeviceCanAccessPeer(&reachable, ordinal, peer), "test peer access");
      }
      gpu.peer_access.push_back(reachable != 0);
    }
  }
  return gpus;
}

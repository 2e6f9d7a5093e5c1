#include <cuda_runtime.h>

#include <algorithm>

#include "shared/backend/cuda/gpu.hpp"
#include "shared/backend/strided_copy.hpp"

namespace baton::detail {

namespace {

/// Each run is one unit. `Index` is 32 bits wide where that is enough, as it then divides faster.
template <class Unit, class Index>
__global__ void strided_copy_kernel(const __grid_constant__ StridedCopy copy, std::size_t units) {
  for (std::size_t unit = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; unit < units;
       unit += std::size_t{gridDim.x} * blockDim.x) {
    std::byte* target = copy.target;
    const std::byte* source = copy.source;
    auto rest = static_cast<Index>(unit);
    for (std::size_t axis = 0; axis < copy.rank; ++axis) {
      const auto extent = static_cast<Index>(copy.axes[axis].extent);
      const auto at = static_cast<std::int64_t>(rest % extent);
      rest /= extent;
      target += at * copy.axes[axis].target_stride;
      source += at * copy.axes[axis].source_stride;
    }
    *reinterpret_cast<Unit*>(target) = *reinterpret_cast<const Unit*>(source);
  }
}

template <class Unit>
cudaError_t launch_strided_copy(StridedCopy& copy, Stream stream) {
  constexpr std::int64_t unit_bytes = sizeof(Unit);
  std::copy_backward(copy.axes, copy.axes + copy.rank, copy.axes + copy.rank + 1);
  copy.axes[0] = {copy.run_bytes / unit_bytes, unit_bytes, unit_bytes};
  std::size_t units = 1;
  for (const auto& axis : std::span{copy.axes}.first(++copy.rank)) {
    units *= static_cast<std::size_t>(axis.extent);
  }
  constexpr unsigned block = 256;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3{static_cast<unsigned>(std::min<std::size_t>(units / block + 1, 1 << 16))};
  config.blockDim = dim3{block};
  config.stream = stream;
  return cudaLaunchKernelEx(&config,
                            units <= UINT32_MAX ? strided_copy_kernel<Unit, std::uint32_t>
                                                : strided_copy_kernel<Unit, std::uint64_t>,
                            copy, units);
}

}  // namespace

void copy_on_gpu(StridedCopy copy, int device, Stream stream) {
  if (copy.rank == 0) {
    copy_async(copy.target, copy.source, static_cast<std::size_t>(copy.run_bytes), device, stream);
    return;
  }
  // The unit is the largest power of two that divides every address.
  std::uint64_t bits = reinterpret_cast<std::uintptr_t>(copy.target) |
                       reinterpret_cast<std::uintptr_t>(copy.source) | copy.run_bytes;
  for (const auto& axis : std::span{copy.axes}.first(copy.rank)) {
    bits |= axis.target_stride | axis.source_stride;
  }
  const std::array launches{launch_strided_copy<std::uint8_t>, launch_strided_copy<std::uint16_t>,
                            launch_strided_copy<std::uint32_t>, launch_strided_copy<std::uint64_t>,
                            launch_strided_copy<uint4>};
  const Gpu::Scope scope{Gpu::remembered(device)};
  check_cuda(launches.at(static_cast<std::size_t>(__builtin_ctzll(bits | 16)))(copy, stream),
             "copy a slice");
}

}  // namespace baton::detail

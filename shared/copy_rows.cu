#include <cuda_runtime.h>

#include <algorithm>

#include "shared/gpu_device.hpp"

namespace baton::detail {

namespace {

template <class Unit>
__global__ void copy_rows_kernel(Unit* rows, const __grid_constant__ SlotTable slots,
                                 std::size_t units, bool to_slots) {
  Unit* const row = rows + blockIdx.y * units;
  Unit* const slot = slots.data<Unit>(blockIdx.y);
  for (std::size_t unit = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; unit < units;
       unit += std::size_t{gridDim.x} * blockDim.x) {
    (to_slots ? slot : row)[unit] = (to_slots ? row : slot)[unit];
  }
}

template <class Unit>
cudaError_t copy_in_units(std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
                          bool to_slots, Stream stream) {
  constexpr unsigned block = 256;
  const std::size_t units = row_bytes / sizeof(Unit);
  cudaLaunchConfig_t config{};
  config.gridDim =
      dim3{static_cast<unsigned>(std::min<std::size_t>(units / block + 1, 1 << 20)), slots.count};
  config.blockDim = dim3{block};
  config.stream = stream;
  return cudaLaunchKernelEx(&config, copy_rows_kernel<Unit>, reinterpret_cast<Unit*>(rows), slots,
                            units, to_slots);
}

}  // namespace

cudaError_t copy_rows(std::byte* rows, const SlotTable& slots, std::size_t row_bytes, bool to_slots,
                      Stream stream) {
  const auto copy = row_bytes % 16 == 0
                        ? copy_in_units<uint4>
                        : (row_bytes % 4 == 0 ? copy_in_units<unsigned> : copy_in_units<char>);
  return copy(rows, slots, row_bytes, to_slots, stream);
}

}  // namespace baton::detail

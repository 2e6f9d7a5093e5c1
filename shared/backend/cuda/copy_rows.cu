#include <cuda_runtime.h>

#include <algorithm>

#include "shared/backend/cuda/device.hpp"

namespace baton::detail {

namespace {

/// Returns `kept`, with each byte in which `now` differs from `before` taken from `now`.
__device__ unsigned merge(unsigned kept, unsigned now, unsigned before) {
  const unsigned changed = __vcmpne4(now, before);
  return (now & changed) | (kept & ~changed);
}

__device__ char merge(char kept, char now, char before) { return now != before ? now : kept; }

__device__ uint4 merge(uint4 kept, uint4 now, uint4 before) {
  return {merge(kept.x, now.x, before.x), merge(kept.y, now.y, before.y),
          merge(kept.z, now.z, before.z), merge(kept.w, now.w, before.w)};
}

template <class Unit>
__device__ bool differs(Unit one, Unit other) {
  return one != other;
}

__device__ bool differs(uint4 one, uint4 other) {
  return one.x != other.x || one.y != other.y || one.z != other.z || one.w != other.w;
}

template <class Unit>
__global__ void copy_rows_kernel(Unit* rows, const __grid_constant__ SlotTable slots,
                                 std::size_t units, bool to_slots) {
  Unit* const row = rows + blockIdx.y * units;
  Unit* const before = row + slots.count * units;
  Unit* const slot = slots.data<Unit>(blockIdx.y);
  for (std::size_t unit = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x; unit < units;
       unit += std::size_t{gridDim.x} * blockDim.x) {
    if (!to_slots) {
      row[unit] = before[unit] = slot[unit];
    } else if (differs(row[unit], before[unit])) {
      slot[unit] = merge(slot[unit], row[unit], before[unit]);
    }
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

#include <cuda_runtime.h>

#include "shared/backend/cuda/gpu.hpp"
#include "shared/backend/fused_copy.hpp"

namespace baton::detail {

namespace {

constexpr unsigned block_threads = 256;
/// Each thread has this many loads under way before it stores.
constexpr unsigned loads_ahead = 4;

/// Stores `convert(source[i])` in `target[i]`, with the whole block.
template <class Target, class Convert>
__device__ void move_vectors(Target* __restrict__ target, const uint4* __restrict__ source,
                             unsigned count, Convert convert) {
  for (unsigned first = threadIdx.x; first < count; first += loads_ahead * block_threads) {
    uint4 loaded[loads_ahead] = {};  // NOLINT(*-avoid-c-arrays): std::array is host-only
#pragma unroll
    for (unsigned step = 0; step < loads_ahead; ++step) {
      if (const unsigned at = first + step * block_threads; at < count) {
        loaded[step] = source[at];
      }
    }
#pragma unroll
    for (unsigned step = 0; step < loads_ahead; ++step) {
      if (const unsigned at = first + step * block_threads; at < count) {
        target[at] = convert(loaded[step]);
      }
    }
  }
}

/// Copies as much of a tile as can go 16 bytes at a time, and returns how many elements that is.
__device__ unsigned copy_vectors(const TensorMove& move, std::byte* start, TileRange range) {
  const std::byte* const bytes = move.source + range.first * move.strides[0];
  if (move.rank != 0 || reinterpret_cast<std::uintptr_t>(bytes) % sizeof(uint4) != 0) {
    return 0;
  }
  const auto* const source = reinterpret_cast<const uint4*>(bytes);
  std::byte* const target = start + move.offset + range.first * move.item_bytes;
  if (move.from == move.to) {
    const unsigned each = sizeof(uint4) / move.item_bytes;
    move_vectors(reinterpret_cast<uint4*>(target), source, range.count / each,
                 [](uint4 same) { return same; });
    return range.count / each * each;
  }
  if (move.from != DType::float32 || move.item_bytes != 2) {
    return 0;
  }
  const auto narrow = [is_half = move.to == DType::float16](unsigned bits) -> unsigned {
    return is_half ? to_half(__uint_as_float(bits)) : to_bfloat(__uint_as_float(bits));
  };
  move_vectors(reinterpret_cast<uint2*>(target), source, range.count / 4, [narrow](uint4 four) {
    return uint2{narrow(four.x) | narrow(four.y) << 16, narrow(four.z) | narrow(four.w) << 16};
  });
  return range.count / 4 * 4;
}

__device__ void copy_tile(const TensorMove& move, std::byte* target, std::uint32_t tile) {
  const TileRange range{move, tile};
  for (unsigned at = copy_vectors(move, target, range) + threadIdx.x; at < range.count;
       at += block_threads) {
    copy_element(move, target, range.first + at);
  }
}

__global__ void __launch_bounds__(block_threads) fused_copy_kernel(Tiles tiles) {
  const std::uint32_t tile = tiles.first + blockIdx.x;
  copy_tile(tiles.moves[tiles.move_of_tile[tile]], tiles.target, tile);
}

/// A single move travels with the launch, so nothing has to be uploaded.
__global__ void __launch_bounds__(block_threads)
    single_copy_kernel(const __grid_constant__ TensorMove move, Tiles tiles) {
  copy_tile(move, tiles.target, tiles.first + blockIdx.x);
}

}  // namespace

void copy_tiles_on_gpu(const Tiles& tiles, int device, Stream stream) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3{tiles.count};
  config.blockDim = dim3{block_threads};
  config.stream = stream;
  const Gpu::Scope scope{Gpu::remembered(device)};
  check_cuda(tiles.move_of_tile != nullptr
                 ? cudaLaunchKernelEx(&config, fused_copy_kernel, tiles)
                 : cudaLaunchKernelEx(&config, single_copy_kernel, *tiles.moves, tiles),
             "copy the weights");
}

}  // namespace baton::detail

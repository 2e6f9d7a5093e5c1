// The bodies of the tuned kernels. One block works on one tile of one job, 16 bytes a thread.
// `data` and `addend` must be aligned to 16 bytes.
#pragma once

#include <algorithm>
#include <baton/vector_add/pattern.hpp>

namespace baton::vector_add {

/// A whole SM's worth of threads in one block would idle it while the block's last warp finishes.
inline constexpr int largest_tuned_block = 256;

template <class T>
constexpr std::size_t tiles_for(std::size_t elements, unsigned block) {
  const std::size_t tile = std::size_t{block} * Packet<T>::length;
  return (elements + tile - 1) / tile;
}

template <class T>
__device__ std::size_t first_element(std::size_t tile) {
  return (tile * blockDim.x + threadIdx.x) * Packet<T>::length;
}

template <class T>
__device__ void add_tile(T* data, const T* addend, std::size_t elements, std::size_t tile) {
  const std::size_t first = first_element<T>(tile);
  if (first + Packet<T>::length > elements) {
    for (std::size_t index = first; index < elements; ++index) {
      data[index] = sum(data[index], addend[index]);
    }
    return;
  }
  Packet<T> a = *reinterpret_cast<const Packet<T>*>(data + first);
  const Packet<T> b = *reinterpret_cast<const Packet<T>*>(addend + first);
#pragma unroll
  for (unsigned lane = 0; lane < Packet<T>::length; ++lane) {
    a.elements[lane] = sum(a.elements[lane], b.elements[lane]);
  }
  *reinterpret_cast<Packet<T>*>(data + first) = a;
}

/// False if one of this thread's elements is wrong.
template <class T>
__device__ bool check_and_fill_tile(T* data, std::size_t elements, std::size_t tile,
                                    const Pass& pass) {
  const std::size_t first = first_element<T>(tile);
  bool right = true;
  if (first + Packet<T>::length > elements) {
    for (std::size_t index = first; index < elements; ++index) {
      right &= check_and_fill(data[index], fold(index), pass);
    }
    return right;
  }
  Packet<T> packet{};
  if (pass.check) {
    packet = *reinterpret_cast<const Packet<T>*>(data + first);
  }
#pragma unroll
  for (unsigned lane = 0; lane < Packet<T>::length; ++lane) {
    right &= check_and_fill(packet.elements[lane], fold(first) + lane, pass);
  }
  if (pass.fill) {
    *reinterpret_cast<Packet<T>*>(data + first) = packet;
  }
  return right;
}

/// A grid for a whole batch: x is the tile within a stretch, y the job and z the stretch. Long
/// stretches suit DRAM, and each job then finds its stretch of B still in L2.
inline dim3 batch_grid(std::size_t jobs, std::size_t tiles) {
  constexpr std::size_t most_tiles = 2048;
  constexpr std::size_t most_stretches = 65'535;
  const std::size_t stretches = std::min((tiles + most_tiles - 1) / most_tiles, most_stretches);
  return {static_cast<unsigned>((tiles + stretches - 1) / stretches), static_cast<unsigned>(jobs),
          static_cast<unsigned>(stretches)};
}

struct TileOfJob {
  std::size_t tile;
  unsigned job;
};

__device__ inline TileOfJob tile_going_forward() {
  return {std::size_t{blockIdx.z} * gridDim.x + blockIdx.x, blockIdx.y};
}

/// The add visits the tiles backward, so that it and the fill each start on what the other left in
/// L2.
__device__ inline TileOfJob tile_going_backward() {
  const TileOfJob forward = tile_going_forward();
  return {std::size_t{gridDim.z} * gridDim.x - 1 - forward.tile, gridDim.y - 1 - forward.job};
}

}  // namespace baton::vector_add

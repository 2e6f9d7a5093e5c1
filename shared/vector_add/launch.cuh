#pragma once

#include <cuda_runtime.h>

#include <baton/support/cuda.hpp>

namespace baton::vector_add {

/// A checked kernel launch.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, unsigned block, cudaStream_t stream,
            const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = dim3{block};
  config.stream = stream;
  support::check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

/// The block size, up to `largest`, that keeps the most threads resident. Also loads the kernel.
template <class Kernel>
unsigned best_block(Kernel kernel, int largest) {
  int grid = 0;
  int block = 0;
  support::check_cuda(cudaOccupancyMaxPotentialBlockSize(&grid, &block, kernel, 0, largest),
                      "load a kernel");
  return static_cast<unsigned>(block);
}

}  // namespace baton::vector_add

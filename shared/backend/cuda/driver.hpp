// Driver calls go through entry points, so that the program starts where there is no driver.
#pragma once

#include <cuda.h>

#include "shared/backend/cuda/gpu.hpp"

namespace baton::detail {

void* find_driver_function(const char* name);

/// As `check_cuda`. The driver and the runtime number their errors alike.
inline void check_driver(CUresult result, std::string_view action) {
  check_cuda(static_cast<cudaError_t>(result), action);
}

}  // namespace baton::detail

/// A pointer to the driver's function, which is looked up once.
#define BATON_DRIVER(name)                                                               \
  ([] {                                                                                  \
    static const auto function =                                                         \
        reinterpret_cast<decltype(&(name))>(baton::detail::find_driver_function(#name)); \
    return function;                                                                     \
  }())

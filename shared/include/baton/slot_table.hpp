#pragma once

#include <baton/limits.hpp>
#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define BATON_HOST_DEVICE __host__ __device__
#else
#define BATON_HOST_DEVICE
#endif

namespace baton {

/// The addresses of a batch, for one kernel launch. Pass it by value, as a
/// `const __grid_constant__` parameter: it needs no allocation and no copy to the device.
struct SlotTable {
  char* pool;
  std::size_t stride;
  std::uint32_t count;
  std::uint16_t slots[limits::batch];  // NOLINT(*-avoid-c-arrays): std::array is host-only

  template <class T = void>
  [[nodiscard]] BATON_HOST_DEVICE T* data(std::size_t job) const {
    return static_cast<T*>(static_cast<void*>(pool + slots[job] * stride));
  }
};

/// The same for a batch of samples, which can only be read. A SlotTable converts to it.
struct SampleTable : private SlotTable {
  BATON_HOST_DEVICE SampleTable(const SlotTable& table) : SlotTable{table} {}

  using SlotTable::count;
  using SlotTable::slots;
  using SlotTable::stride;

  template <class T = void>
  [[nodiscard]] BATON_HOST_DEVICE const T* data(std::size_t sample) const {
    return SlotTable::data<const T>(sample);
  }
};

}  // namespace baton

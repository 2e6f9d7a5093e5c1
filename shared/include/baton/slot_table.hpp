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

/// The addresses of a batch's slots, for one kernel launch. Pass it by value, as a
/// `const __grid_constant__` parameter, so that it needs no allocation and no copy to the device.
struct SlotTable {
  char* pool;           ///< The address from which the slots' places count.
  std::size_t stride;   ///< The unit of those places, in bytes.
  std::uint32_t count;  ///< The number of slots in the batch.
  // NOLINTBEGIN(*-avoid-c-arrays): std::array is host-only
  /// The place of each of the batch's slots. In a fixed pool, that is the slot's index.
  std::uint32_t slots[limits::batch];
  /// The upper bits of each place, as growing memory may lie anywhere in the address space.
  std::uint8_t upper[limits::batch] = {};
  // NOLINTEND(*-avoid-c-arrays)

  /// Returns the memory of the slot at position `job`, which is not checked against `count`.
  template <class T = void>
  [[nodiscard]] BATON_HOST_DEVICE T* data(std::size_t job) const {
    return static_cast<T*>(
        static_cast<void*>(pool + (std::size_t{upper[job]} << 32 | slots[job]) * stride));
  }
};

/// A SlotTable for a batch of samples, whose memory can only be read.
struct SampleTable : private SlotTable {
  /// Makes a read-only table of the same slots.
  BATON_HOST_DEVICE SampleTable(const SlotTable& table) : SlotTable{table} {}

  using SlotTable::count;
  using SlotTable::slots;
  using SlotTable::stride;

  /// Returns the memory of the slot at position `sample`, which is not checked against `count`.
  template <class T = void>
  [[nodiscard]] BATON_HOST_DEVICE const T* data(std::size_t sample) const {
    return SlotTable::data<const T>(sample);
  }
};

}  // namespace baton

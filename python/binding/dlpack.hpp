// The part of DLPack that only Python has.
#pragma once

#include <baton/support/dlpack.hpp>

namespace baton::python::dlpack {

using namespace support::dlpack;

/// The functions that a type of tensor offers as `__dlpack_c_exchange_api__`.
struct Exchange {
  static constexpr const char* capsule_name = "dlpack_exchange_api";

  std::uint32_t major;
  std::uint32_t minor;
  const void* previous;
  void* allocate;
  void* export_tensor;
  void* import_tensor;
  /// May be null. Returns 0, or sets a Python exception. The shape and strides are only lent.
  int (*describe)(void* object, support::dlpack::Tensor* out);
};

}  // namespace baton::python::dlpack

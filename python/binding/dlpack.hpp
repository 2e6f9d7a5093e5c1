// The DLPack 1.x ABI, as far as Baton needs it. Distributions still ship headers without the
// versioned struct.
#pragma once

#include <cstdint>

namespace baton::python::dlpack {

inline constexpr std::int32_t cpu = 1;
inline constexpr std::int32_t cuda = 2;
inline constexpr std::uint64_t read_only = 1;

enum class TypeCode : std::uint8_t {
  signed_integer = 0,
  unsigned_integer = 1,
  floating = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6,
  float8_e4m3fn = 10,
  float8_e5m2 = 12,
};

struct Tensor {
  void* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t rank;
  TypeCode code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};

struct Legacy {
  static constexpr const char* capsule_name = "dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Legacy*);
};

struct Versioned {
  static constexpr const char* capsule_name = "dltensor_versioned";

  std::uint32_t major = 1;
  std::uint32_t minor = 1;
  void* context = nullptr;
  void (*deleter)(Versioned*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor{};
};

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
  int (*describe)(void* object, Tensor* out);
};

static_assert(sizeof(Tensor) == 48 && sizeof(Legacy) == 64 && sizeof(Versioned) == 80);

}  // namespace baton::python::dlpack

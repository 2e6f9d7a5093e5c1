// The arithmetic of the vector-add job, the same on the CPU and the GPU.
#pragma once

#include <array>
#include <baton/slot_table.hpp>
#include <baton/support/fail.hpp>
#include <baton/tensor.hpp>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace baton::vector_add {

struct Half {
  std::uint16_t bits;
};

float widen_on_host(Half value);
Half narrow_on_host(double value);

inline constexpr std::array element_types{DType::float16, DType::float32, DType::float64,
                                          DType::int32, DType::int64};

/// Calls `visit(T{})` with the C++ type of `dtype`.
template <class Visit>
decltype(auto) with_element_type(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::float16:
      return visit(Half{});
    case DType::float32:  // NOLINT(bugprone-branch-clone): the types differ
      return visit(float{});
    case DType::float64:
      return visit(double{});
    case DType::int32:
      return visit(std::int32_t{});
    case DType::int64:
      return visit(std::int64_t{});
    default:
      support::fail(ErrorCode::invalid_argument, "vector add takes float16, float32, float64, ",
                    "int32 or int64, not ", to_string(dtype));
  }
}

template <class T>
using BitsOf = std::conditional_t<sizeof(T) == 2, std::uint16_t,
                                  std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>>;

template <class To, class From>
BATON_HOST_DEVICE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

template <class T>
inline constexpr int fraction_bits = sizeof(T) == 2 ? 10 : (sizeof(T) == 4 ? 23 : 52);

/// For a value that `T` holds exactly.
template <class T>
BATON_HOST_DEVICE T from_integer(std::uint32_t value) {
  if constexpr (!std::is_same_v<T, Half>) {
    return static_cast<T>(static_cast<std::int32_t>(value));
  } else {
#ifdef __CUDA_ARCH__
    return same_bits<Half>(__uint2half_rn(value));
#else
    return narrow_on_host(value);
#endif
  }
}

template <class T>
BATON_HOST_DEVICE T rounded_sum(T a, T b) {
  if constexpr (!std::is_same_v<T, Half>) {
    return a + b;
  } else {
#ifdef __CUDA_ARCH__
    return same_bits<Half>(__hadd(same_bits<__half>(a), same_bits<__half>(b)));
#else
    return narrow_on_host(widen_on_host(a) + widen_on_host(b));
#endif
  }
}

/// The sign of the NaN that this host's CPU makes of infinity minus infinity.
#ifdef __x86_64__
inline constexpr bool host_nan_is_negative = true;
#else
inline constexpr bool host_nan_is_negative = false;
#endif

/// `a + b`, bit for bit as NumPy gives it: integers wrap, and a NaN keeps its sign and payload.
template <class T>
BATON_HOST_DEVICE T sum(T a, T b) {
  using Bits = BitsOf<T>;
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(static_cast<Bits>(a) + static_cast<Bits>(b));
  } else {
    const T result = rounded_sum(a, b);
#ifdef __CUDA_ARCH__
    // A GPU returns the same NaN for any input, whereas a CPU passes on its operand's.
    constexpr auto sign = static_cast<Bits>(Bits{1} << (8 * sizeof(T) - 1));
    constexpr auto quiet = static_cast<Bits>(Bits{1} << (fraction_bits<T> - 1));
    constexpr auto infinity = static_cast<Bits>(sign - 2 * quiet);
    const auto is_nan = [](T value) { return (same_bits<Bits>(value) & (sign - 1)) > infinity; };
    if (is_nan(result)) [[unlikely]] {
      constexpr Bits fresh = infinity | (host_nan_is_negative ? sign : 0);
      const Bits source = is_nan(a) ? same_bits<Bits>(a) : (is_nan(b) ? same_bits<Bits>(b) : fresh);
      return same_bits<T>(static_cast<Bits>(source | quiet));
    }
#endif
    return result;
  }
}

/// What one thread loads and stores at once.
template <class T>
struct alignas(16) Packet {
  static constexpr unsigned length = 16 / sizeof(T);
  T elements[length];  // NOLINT(*-avoid-c-arrays): std::array is host-only
};

}  // namespace baton::vector_add

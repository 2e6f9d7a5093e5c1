// Copies any number of tensors with one kernel. Each is cut into tiles, and a block copies a tile.
// The host runs the same code for each element.
#pragma once

#include <baton/device.hpp>
#include <baton/tensor.hpp>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define BATON_ON_BOTH __host__ __device__
#else
#define BATON_ON_BOTH
#endif

namespace baton::detail {

/// The most bytes of the target that one tile covers.
inline constexpr std::uint64_t tile_bytes = 32 << 10;

/// How one tensor of any layout is copied to a row-major one.
struct TensorMove {
  const std::byte* source;
  std::uint64_t offset;  ///< In the target, where it is a multiple of 16.
  std::uint64_t elements;
  std::uint32_t first_tile;
  DType from;  ///< If `to` differs, both are types for which `is_castable` holds.
  DType to;
  std::uint8_t item_bytes;  ///< In the target.
  std::uint8_t rank;        ///< 0 if the source is row-major too.
  // NOLINTBEGIN(*-avoid-c-arrays): std::array is host-only. The innermost axis is first.
  std::int64_t shape[limits::rank];
  std::int64_t strides[limits::rank];  ///< In bytes. The first is set even with a rank of 0.
  // NOLINTEND(*-avoid-c-arrays)
};

/// Some adjacent tiles of a table, which lies on the device that runs them.
struct Tiles {
  std::byte* target;
  const TensorMove* moves;
  /// Null if there is only one move, which then lies on the host.
  const std::uint32_t* move_of_tile;
  std::uint32_t first;
  std::uint32_t count;
};

void copy_tiles_on_host(const Tiles& tiles);
void copy_tiles_on_gpu(const Tiles& tiles, int device, Stream stream);

constexpr bool is_castable(DType dtype) {
  return dtype == DType::float16 || dtype == DType::bfloat16 || dtype == DType::float32 ||
         dtype == DType::float64;
}

/// The elements that a tile covers.
struct TileRange {
  BATON_ON_BOTH TileRange(const TensorMove& move, std::uint32_t tile) {
    const std::uint64_t most = tile_bytes / move.item_bytes;
    first = (tile - move.first_tile) * most;
    count = static_cast<std::uint32_t>(move.elements - first < most ? move.elements - first : most);
  }

  std::uint64_t first;
  std::uint32_t count;
};

// Kept out of line, as nvcc does not know _Float16.
float half_to_float_on_host(std::uint16_t bits);
std::uint16_t float_to_half_on_host(float value);

template <class T>
BATON_ON_BOTH T load_item(const std::byte* source) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(source);
#else
  T value;  // An array on the host may start at any byte of a mapped file.
  std::memcpy(&value, source, sizeof(value));
  return value;
#endif
}

template <class T>
BATON_ON_BOTH void store_item(std::byte* target, T value) {
  *reinterpret_cast<T*>(target) = value;
}

BATON_ON_BOTH inline std::uint16_t to_half(float value) {
#ifdef __CUDA_ARCH__
  return __half_as_ushort(__float2half_rn(value));
#else
  return float_to_half_on_host(value);
#endif
}

/// Rounds to the nearest, and a tie to the even one.
BATON_ON_BOTH inline std::uint16_t to_bfloat(float value) {
#ifdef __CUDA_ARCH__
  return __bfloat16_as_ushort(__float2bfloat16_rn(value));
#else
  const auto bits = load_item<std::uint32_t>(reinterpret_cast<const std::byte*>(&value));
  const bool is_nan = (bits & 0x7fff'ffff) > 0x7f80'0000;
  return static_cast<std::uint16_t>(is_nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

/// Truncates, and sets the last bit if any was lost. Rounding the result to 16 bits then gives the
/// same as rounding the double itself.
BATON_ON_BOTH inline float round_to_odd(double wide) {
  auto value = static_cast<float>(wide);
  const double nearest = value;
  if (nearest < wide || nearest > wide) {
    std::uint32_t bits = 0;
    std::memcpy(&bits, &value, sizeof(bits));
    bits = (bits - ((nearest > wide) == (wide > 0) ? 1 : 0)) | 1;
    std::memcpy(&value, &bits, sizeof(bits));
  }
  return value;
}

/// Every cast goes through `float`, and still rounds only once.
BATON_ON_BOTH inline float load_float(const std::byte* source, DType dtype, DType to) {
  if (dtype == DType::float32) {
    return load_item<float>(source);
  }
  if (dtype == DType::float64) {
    const auto wide = load_item<double>(source);
    return to == DType::float32 ? static_cast<float>(wide) : round_to_odd(wide);
  }
  const auto bits = load_item<std::uint16_t>(source);
#ifdef __CUDA_ARCH__
  return dtype == DType::float16 ? __half2float(__ushort_as_half(bits))
                                 : __uint_as_float(std::uint32_t{bits} << 16);
#else
  const std::uint32_t wide = std::uint32_t{bits} << 16;
  return dtype == DType::float16 ? half_to_float_on_host(bits)
                                 : load_item<float>(reinterpret_cast<const std::byte*>(&wide));
#endif
}

BATON_ON_BOTH inline void store_float(std::byte* target, DType dtype, float value) {
  if (dtype == DType::float32) {
    store_item(target, value);
  } else if (dtype == DType::float64) {
    store_item(target, static_cast<double>(value));
  } else {
    store_item(target, dtype == DType::float16 ? to_half(value) : to_bfloat(value));
  }
}

/// Copies the element at this row-major position.
BATON_ON_BOTH inline void copy_element(const TensorMove& move, std::byte* start,
                                       std::uint64_t index) {
  std::byte* const target = start + move.offset + index * move.item_bytes;
  const std::byte* source = move.source;
  auto rest = static_cast<std::int64_t>(index);
  int axis = 0;
  for (; axis + 1 < move.rank; ++axis) {
    source += rest % move.shape[axis] * move.strides[axis];
    rest /= move.shape[axis];
  }
  source += rest * move.strides[axis];
  if (move.from != move.to) {
    store_float(target, move.to, load_float(source, move.from, move.to));
  } else if (move.item_bytes == 1) {
    *target = *source;
  } else if (move.item_bytes == 2) {
    store_item(target, load_item<std::uint16_t>(source));
  } else {
    for (int at = 0; at < move.item_bytes; at += 4) {
      store_item(target + at, load_item<std::uint32_t>(source + at));
    }
  }
}

}  // namespace baton::detail

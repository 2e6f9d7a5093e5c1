#pragma once

#include <algorithm>
#include <array>
#include <baton/support/fail.hpp>
#include <baton/tensor.hpp>
#include <cstdint>
#include <memory>
#include <utility>

/// The DLPack 1.x ABI, as far as Baton needs it. Distributions still ship headers without the
/// versioned struct.
namespace baton::support::dlpack {

inline constexpr std::int32_t cpu = 1;         ///< `kDLCPU`.
inline constexpr std::int32_t cuda = 2;        ///< `kDLCUDA`.
inline constexpr std::int32_t cuda_host = 3;   ///< `kDLCUDAHost`.
inline constexpr std::uint64_t read_only = 1;  ///< `DLPACK_FLAG_BITMASK_READ_ONLY`.

/// `DLDataTypeCode`.
enum class TypeCode : std::uint8_t {
  signed_integer = 0,    ///< `kDLInt`.
  unsigned_integer = 1,  ///< `kDLUInt`.
  floating = 2,          ///< `kDLFloat`.
  bfloat = 4,            ///< `kDLBfloat`.
  complex = 5,           ///< `kDLComplex`.
  boolean = 6,           ///< `kDLBool`.
  float8_e4m3fn = 10,    ///< `kDLFloat8_e4m3fn`.
  float8_e5m2 = 12,      ///< `kDLFloat8_e5m2`.
};

/// `DLTensor`, with its inner structs flattened.
struct Tensor {
  void* data;                   ///< Null if there are no elements.
  std::int32_t device_type;     ///< The kind of memory.
  std::int32_t device_id;       ///< The GPU, or 0 on the host.
  std::int32_t rank;            ///< The number of dimensions.
  TypeCode code;                ///< The kind of element.
  std::uint8_t bits;            ///< The size of one lane of an element.
  std::uint16_t lanes;          ///< 1, except for vector types.
  const std::int64_t* shape;    ///< The length of each dimension.
  const std::int64_t* strides;  ///< In elements. Before DLPack 1.2, null means dense.
  std::uint64_t byte_offset;    ///< The distance from `data` to the first element.
};

/// `DLManagedTensor`.
struct Legacy {
  static constexpr const char* capsule_name = "dltensor";  ///< Its name in Python.

  Tensor tensor;             ///< The memory that is lent.
  void* context;             ///< The lender's own.
  void (*deleter)(Legacy*);  ///< Ends the loan, and frees this struct.
};

/// `DLManagedTensorVersioned`.
struct Versioned {
  static constexpr const char* capsule_name = "dltensor_versioned";  ///< Its name in Python.

  std::uint32_t major = 1;                ///< With another, only `deleter` may be used.
  std::uint32_t minor = 1;                ///< Later ones add enumerators.
  void* context = nullptr;                ///< The lender's own.
  void (*deleter)(Versioned*) = nullptr;  ///< Ends the loan, and frees this struct. May be null.
  std::uint64_t flags = 0;                ///< Such as `read_only`.
  Tensor tensor{};                        ///< The memory that is lent.
};

static_assert(sizeof(Tensor) == 48 && sizeof(Legacy) == 64 && sizeof(Versioned) == 80);

/// Returns the code that, with its size, stands for an element type.
inline TypeCode type_code(DType dtype) {
  using enum TypeCode;
  constexpr std::array codes{unsigned_integer, unsigned_integer, unsigned_integer, unsigned_integer,
                             signed_integer,   signed_integer,   signed_integer,   signed_integer,
                             float8_e4m3fn,    float8_e5m2,      floating,         bfloat,
                             floating,         floating,         complex,          complex,
                             boolean};
  return codes.at(static_cast<std::size_t>(dtype));
}

/// Returns a tensor's element type. Throws `invalid_argument` if Baton has no such type.
inline DType dtype_of(const Tensor& tensor) {
  for (int index = 0; index <= static_cast<int>(DType::boolean); ++index) {
    const auto dtype = static_cast<DType>(index);
    if (type_code(dtype) == tensor.code && 8 * size_of(dtype) == tensor.bits && tensor.lanes == 1) {
      return dtype;
    }
  }
  fail(ErrorCode::invalid_argument, "Baton has no element type for DLPack's code ",
       static_cast<int>(tensor.code), " with ", int{tensor.bits}, " bits and ", tensor.lanes,
       " lanes");
}

/// Returns a new Legacy or Versioned tensor, which holds `owner` until its deleter is called.
/// `device` is -1 for host memory.
template <class Managed>
[[nodiscard]] Managed* lend(std::shared_ptr<const void> owner, const void* data,
                            const TensorInfo& info, int device, bool is_read_only) {
  struct Loan {
    std::shared_ptr<const void> owner;
    TensorInfo info;
    Managed managed{};
  };
  auto* const loan = new Loan{std::move(owner), info};
  Managed& managed = loan->managed;
  managed.tensor = {info.elements() == 0 ? nullptr : const_cast<void*>(data),
                    device < 0 ? cpu : cuda,
                    std::max(device, 0),
                    static_cast<std::int32_t>(info.shape().size()),
                    type_code(info.dtype()),
                    static_cast<std::uint8_t>(8 * size_of(info.dtype())),
                    1,
                    loan->info.shape().data(),
                    loan->info.strides().data(),
                    0};
  managed.context = loan;
  managed.deleter = [](Managed* self) { delete static_cast<Loan*>(self->context); };
  if constexpr (requires { managed.flags; }) {
    managed.flags = is_read_only ? read_only : 0;
  }
  return &managed;
}

}  // namespace baton::support::dlpack

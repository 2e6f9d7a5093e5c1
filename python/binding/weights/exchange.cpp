#include "python/binding/weights/exchange.hpp"

#include <ranges>

namespace baton::python {

const dlpack::Exchange* exchange_of(nb::handle type) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(type, name, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), dlpack::Exchange::capsule_name) == 0) {
    return nullptr;
  }
  const auto* exchange = static_cast<const dlpack::Exchange*>(
      PyCapsule_GetPointer(capsule.ptr(), dlpack::Exchange::capsule_name));
  return exchange->major == 1 && exchange->describe != nullptr ? exchange : nullptr;
}

std::optional<WeightSource> describe_weight(std::string name, nb::handle tensor,
                                            std::string_view dtype) {
  const dlpack::Exchange* const exchange = exchange_of(tensor.type());
  dlpack::Tensor facts{};
  if (exchange == nullptr || exchange->describe(tensor.ptr(), &facts) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const auto rank = static_cast<std::size_t>(facts.rank);
  const bool on_gpu = facts.device_type == dlpack::cuda;
  if ((!on_gpu && facts.device_type != dlpack::cpu) || facts.data == nullptr ||
      facts.strides == nullptr || rank > limits::rank) {
    return std::nullopt;
  }
  const auto in_bytes = [&](std::int64_t stride) { return stride * (facts.bits / 8); };
  return WeightSource{
      std::move(name),
      to_dtype(dtype),
      {facts.shape, facts.shape + rank},
      {static_cast<std::byte*>(facts.data) + facts.byte_offset, on_gpu ? facts.device_id : -1},
      std::span{facts.strides, rank} | std::views::transform(in_bytes) |
          std::ranges::to<std::vector>()};
}

}  // namespace baton::python

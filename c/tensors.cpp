#include "c/tensors.hpp"

#include <baton/support/dlpack.hpp>

#include "c/lease.hpp"

using namespace baton;
using namespace baton::c;
namespace dlpack = support::dlpack;

// The element types have the same numbers in both languages.
static_assert(BATON_BOOL == std::to_underlying(DType::boolean) && BATON_MAX_RANK == limits::rank);

TensorInfo c::to_info(const baton_layout& layout) {
  if (layout.dtype < 0 || layout.dtype > BATON_BOOL) {
    fail(ErrorCode::invalid_argument, "`dtype` cannot be ", layout.dtype);
  }
  return {static_cast<DType>(layout.dtype), required_array(layout.shape, layout.rank, "shape"),
          TensorInfo::Extents{layout.strides, layout.strides != nullptr ? layout.rank : 0}};
}

DLManagedTensorVersioned* c::lend(std::shared_ptr<const void> owner, const void* data,
                                  const TensorInfo& info, int device, bool read_only) {
  return reinterpret_cast<DLManagedTensorVersioned*>(
      dlpack::lend<dlpack::Versioned>(std::move(owner), data, info, device, read_only));
}

namespace {

baton_tensor to_tensor(const void* data, const TensorInfo& info) {
  baton_tensor tensor{.data = const_cast<void*>(data),
                      .dtype = std::to_underlying(info.dtype()),
                      .rank = info.shape().size(),
                      .shape = {},
                      .strides = {},
                      .bytes = info.bytes()};
  std::ranges::copy(info.shape(), tensor.shape);
  std::ranges::copy(info.strides(), tensor.strides);
  return tensor;
}

std::pair<const void*, TensorInfo> find_tensor(const ReadView& slot, const char* name) {
  if (name == nullptr) {
    return {slot.data(), slot.tensor()};
  }
  const NamedTensor named = slot.tensor(name);
  return {slot.data<std::byte>() + named.offset, named.tensor};
}

int device_of(const dlpack::Tensor& tensor) {
  if (tensor.device_type == dlpack::cuda) {
    return tensor.device_id;
  }
  if (tensor.device_type != dlpack::cpu && tensor.device_type != dlpack::cuda_host) {
    fail(ErrorCode::invalid_argument, "Baton cannot use DLPack's device type ", tensor.device_type);
  }
  return -1;
}

}  // namespace

baton_code baton_lease_describe(baton_lease* lease, size_t position, const baton_layout* layout) {
  return on_slot<SlotView>(lease, position, [&](const SlotView& slot) {
    slot.describe(to_info(required(layout, "layout")));
  });
}

baton_code baton_lease_add_tensor(baton_lease* lease, size_t position, const char* name,
                                  const baton_layout* layout, void** data) {
  return on_slot<SlotView>(lease, position, [&](const SlotView& slot) {
    void*& output = required(data, "data");
    output = slot.add_tensor(required_text(name, "name"), to_info(required(layout, "layout")));
  });
}

baton_code baton_lease_clear_tensors(baton_lease* lease, size_t position) {
  return on_slot<SlotView>(lease, position, [](const SlotView& slot) { slot.clear_tensors(); });
}

baton_code baton_lease_tensor_count(const baton_lease* lease, size_t position, size_t* count) {
  return on_slot(lease, position,
                 [&](const ReadView& slot) { required(count, "count") = slot.tensors().size(); });
}

baton_code baton_lease_tensor_name(baton_lease* lease, size_t position, size_t index,
                                   const char** name) {
  return on_slot(lease, position, [&](const ReadView& slot) {
    const char*& output = required(name, "name");
    const std::vector all = slot.tensors();
    if (index >= all.size()) {
      fail(ErrorCode::invalid_argument, "a slot with ", all.size(), " named tensors has no tensor ",
           index);
    }
    output = lease->keep_text(all[index].name);
  });
}

baton_code baton_lease_tensor(const baton_lease* lease, size_t position, const char* name,
                              baton_tensor* tensor) {
  return on_slot(lease, position, [&](const ReadView& slot) {
    const auto [data, info] = find_tensor(slot, name);
    required(tensor, "tensor") = to_tensor(data, info);
  });
}

baton_code baton_lease_runs(const baton_lease* lease, baton_tensor* runs, size_t room,
                            size_t* count) {
  return guarded([&] {
    size_t& output = required(count, "count");
    required(lease, "lease").visit([&](const auto& held) {
      output = give_some(required_array(runs, room, "runs"), held.runs(),
                         [](const auto& run) { return to_tensor(run.data, run.tensor); });
    });
  });
}

baton_code baton_lease_to_dlpack(baton_lease* lease, size_t position, const char* name,
                                 DLManagedTensorVersioned** managed) {
  return on_slot(lease, position, [&](const ReadView& slot) {
    auto& output = required(managed, "managed");
    const auto [data, info] = find_tensor(slot, name);
    const SharedLease& shared = lease->shared();
    output = lend(shared.view(), data, info, shared.memory().device(), shared.is<SampleView>());
  });
}

baton_code baton_dlpack_read(const DLManagedTensorVersioned* managed, baton_tensor* tensor,
                             int* device) {
  return guarded([&] {
    baton_tensor& output = required(tensor, "tensor");
    const auto& given = required(reinterpret_cast<const dlpack::Versioned*>(managed), "managed");
    if (given.major != dlpack::Versioned{}.major) {
      fail(ErrorCode::incompatible, "Baton cannot read a tensor of DLPack ", given.major);
    }
    const dlpack::Tensor& lent = given.tensor;
    const int gpu = device_of(lent);
    output = to_tensor(static_cast<const std::byte*>(lent.data) + lent.byte_offset,
                       to_info({std::to_underlying(dlpack::dtype_of(lent)),
                                static_cast<std::uint32_t>(lent.rank), lent.shape, lent.strides}));
    give_if_wanted(device, gpu);
  });
}

void baton_dlpack_destroy(DLManagedTensorVersioned* managed) {
  auto* const given = reinterpret_cast<dlpack::Versioned*>(managed);
  if (given != nullptr && given->deleter != nullptr) {
    given->deleter(given);
  }
}

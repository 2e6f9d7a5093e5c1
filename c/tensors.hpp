// Converts between the C and C++ forms of a tensor.
#pragma once

#include <baton/baton.h>

#include <baton/tensor.hpp>
#include <memory>

namespace baton::c {

TensorInfo to_info(const baton_layout& layout);

/// Returns a DLPack tensor that holds `owner` until its deleter is called.
DLManagedTensorVersioned* lend(std::shared_ptr<const void> owner, const void* data,
                               const TensorInfo& info, int device, bool read_only);

}  // namespace baton::c

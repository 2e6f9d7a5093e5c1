// Asks PyTorch about a tensor through DLPack's table of C functions, with no call to Python.
#pragma once

#include <baton/weights_publisher.hpp>

#include "python/binding/binding.hpp"
#include "python/binding/dlpack.hpp"

namespace baton::python {

/// The table for tensors of this type, or null for an older release of PyTorch.
const dlpack::Exchange* exchange_of(nb::handle type);

/// Describes a `torch.Tensor` or a `Parameter`. Returns nothing for one that needs a closer look.
std::optional<WeightSource> describe_weight(std::string name, nb::handle tensor,
                                            std::string_view dtype);

}  // namespace baton::python

#pragma once

#include <baton/slot_view.hpp>

namespace baton::detail {

/// Returns a line for each name, type and shape that differs, each after a line break. It is empty
/// if none does.
std::string list_differences(std::span<const NamedTensor> expected,
                             std::span<const NamedTensor> published);

}  // namespace baton::detail

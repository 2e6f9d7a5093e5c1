// How much memory this process may use, by the host and by its control groups.
#pragma once

#include <cstddef>

namespace baton::detail {

/// The host's memory, or the tightest limit of this process's control groups if that is less.
std::size_t total_host_memory();
/// How much of that could be taken now without swapping or being killed.
std::size_t available_host_memory();

}  // namespace baton::detail

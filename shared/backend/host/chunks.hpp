// Chunks of host memory. They are memfds, so a small /dev/shm does not limit them.
#pragma once

#include "shared/backend/backend.hpp"

namespace baton::detail {

/// Throws `out_of_memory` if the host or the control group could not supply its pages.
Descriptor create_host_chunk(std::size_t bytes);
MappedChunk map_host_chunk(const Descriptor& chunk, std::size_t bytes, bool writable);

}  // namespace baton::detail

// Tells a lease which streams Python's frameworks use on its memory.
#pragma once

#include <baton/shared_lease.hpp>

#include "python/binding/binding.hpp"

namespace baton::python {

/// Adds a stream, as DLPack numbers them.
void add_stream(SharedLease::Memory& memory, std::intptr_t stream,
                std::shared_ptr<const void> owner = nullptr);
/// Adds the current stream of each framework that this process uses.
void add_current_streams(SharedLease::Memory& memory);

}  // namespace baton::python

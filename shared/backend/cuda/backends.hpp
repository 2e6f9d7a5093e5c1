// The pools and the kinds of fence from which GPU devices are made. Call each function with its GPU
// current.
#pragma once

#include "shared/backend/cuda/device.hpp"

namespace baton::detail {

std::shared_ptr<GpuPool> create_ipc_pool(const Segment& segment, const Gpu& gpu);
std::shared_ptr<GpuPool> open_ipc_pool(const Segment& segment, const Gpu& gpu, int worker);
std::shared_ptr<GpuPool> create_vmm_pool(const Geometry& sizes, const Gpu& gpu);
std::shared_ptr<GpuPool> open_vmm_pool(const Geometry& sizes, const Gpu& gpu,
                                       std::span<const Descriptor> exports);

/// Allocates memory on a GPU, which lives while any process has this descriptor or a mapping of it.
Descriptor allocate_vmm(int ordinal, std::size_t bytes);
/// Maps such memory. Unmapping it waits for no kernel.
MappedChunk map_vmm(const Gpu& gpu, const Descriptor& memory, std::size_t bytes, bool writable);

/// A device whose fences are interprocess events.
std::unique_ptr<Device> make_ipc_device(const Segment& segment, const GpuSite& site);
/// A device whose fences are words in the segment, which the stream writes.
std::unique_ptr<Device> make_word_device(const Segment& segment, PeerRecord& record,
                                         const GpuSite& site);

}  // namespace baton::detail

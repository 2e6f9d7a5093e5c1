// Puts a pool and a kind of fence together, for each way in which a GPU uses a channel.
#include "shared/backend/cuda/backends.hpp"

#include <baton/support/fail.hpp>

namespace baton::detail {

namespace {

/// A host channel's pool, for a peer with a GPU. The other peers need no CUDA.
class PinnedPool final : public GpuPool {
 public:
  PinnedPool(const Segment& segment, const Gpu& gpu)
      : mapping_{segment.map_host_pool()},
        pin_{mapping_ ? pin(gpu, mapping_.get(), segment.layout().geometry.pool_bytes) : nullptr} {}

  [[nodiscard]] std::byte* memory() const override {
    return static_cast<std::byte*>(mapping_.get());
  }

 private:
  std::shared_ptr<void> mapping_;
  std::shared_ptr<void> pin_;
};

std::unique_ptr<Device> make_device(const Segment& segment, PeerRecord& record,
                                    const GpuSite& site) {
  return segment.backend() == Backend::cuda_ipc ? make_ipc_device(segment, site)
                                                : make_word_device(segment, record, site);
}

}  // namespace

std::unique_ptr<Device> create_cuda_device(const Segment& segment, int ordinal) {
  const Gpu gpu{ordinal};
  const Gpu::Scope scope{gpu};
  const Geometry& sizes = segment.layout().geometry;
  const std::size_t bytes = round_up(sizes.pool_bytes, gpu_page);
  if (const std::size_t free_bytes = available_gpu_memory(ordinal); bytes > free_bytes) {
    fail(ErrorCode::out_of_memory, "channel \"", segment.name(), "\" needs ", readable_bytes(bytes),
         " on GPU ", ordinal, ", but only ", readable_bytes(free_bytes),
         " is free; use fewer or smaller slots");
  }
  const auto pool = segment.backend() == Backend::cuda_ipc ? create_ipc_pool(segment, gpu)
                                                           : create_vmm_pool(sizes, gpu);
  return make_device(segment, segment.layout().peers[owner_index], {gpu, pool, ordinal});
}

std::unique_ptr<Device> open_cuda_device(const Segment& segment, PeerRecord& record,
                                         const Placement& placement,
                                         std::span<const Descriptor> exports) {
  const std::string home = spell_uuid(segment.header().info.gpu);
  Route route{};
  try {
    route = choose_route(list_gpus(), home, placement);
  } catch (const Error& error) {
    fail(error.code(), "channel \"", segment.name(), "\" is on ", home, ", but ", error.what());
  }
  const Gpu worker{route.worker};
  const Gpu::Scope scope{worker};
  const auto pool = [&] {
    const Gpu opener{route.opener};
    const Gpu::Scope opening{opener};
    return segment.backend() == Backend::cuda_ipc
               ? open_ipc_pool(segment, opener, route.worker)
               : open_vmm_pool(segment.layout().geometry, opener, exports);
  }();
  return make_device(
      segment, record,
      {worker, pool, route.home, placement.copy ? std::optional{route.opener} : std::nullopt});
}

std::unique_ptr<Device> pin_host_device(const Segment& segment, PeerRecord& record,
                                        const std::string& uuid) {
  const Gpu gpu{choose_route(list_gpus(), uuid, {}).worker};
  const Gpu::Scope scope{gpu};
  if (gpu_attribute(cudaDevAttrCanUseHostPointerForRegisteredMem, gpu.ordinal()) == 0) {
    fail(ErrorCode::no_device, uuid,
         " cannot use pinned host memory at its host address; attach "
         "without naming a GPU, and copy");
  }
  return make_device(segment, record, {gpu, std::make_shared<PinnedPool>(segment, gpu)});
}

}  // namespace baton::detail

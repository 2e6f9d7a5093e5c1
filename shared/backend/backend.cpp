#include "shared/backend/backend.hpp"

#include <baton/support/fail.hpp>
#include <boost/uuid/uuid.hpp>
#include <boost/uuid/uuid_io.hpp>

namespace baton::detail {

std::unique_ptr<Device> create_device(const Segment& segment, int ordinal, bool start_cuda) {
  if (segment.backend() == Backend::host) {
    return map_host_device(segment);
  }
  const auto start = [&segment, ordinal] { return create_cuda_device(segment, ordinal); };
  return start_cuda || segment.layout().geometry.pool_bytes != 0 ? start()
                                                                 : make_lazy_device(start);
}

std::unique_ptr<Device> open_device(const Segment& segment, PeerRecord& record,
                                    const Placement& placement,
                                    std::span<const Descriptor> exports) {
  if (segment.backend() != Backend::host) {
    if (placement.start_cuda || segment.layout().geometry.pool_bytes != 0) {
      return open_cuda_device(segment, record, placement, exports);
    }
    return make_lazy_device([&segment, &record, placement] {
      return open_cuda_device(segment, record, placement, {});
    });
  }
  if (placement.copy) {
    fail(ErrorCode::invalid_argument, "channel \"", segment.name(),
         "\" is in host memory, which every GPU can reach; leave `copy` off");
  }
  return placement.gpu.empty() ? map_host_device(segment)
                               : pin_host_device(segment, record, placement.gpu);
}

Route choose_route(const std::vector<GpuInfo>& gpus, const std::string& home,
                   const Placement& placement) {
  const auto find = [&](const std::string& uuid) -> const GpuInfo& {
    const auto found = std::ranges::find(gpus, uuid, &GpuInfo::uuid);
    if (found == gpus.end()) {
      fail(ErrorCode::no_device, "this process cannot see ", uuid,
           "; add that UUID to CUDA_VISIBLE_DEVICES (`baton devices` lists those that it sees)");
    }
    return *found;
  };
  const GpuInfo& worker = find(placement.gpu.empty() ? home : placement.gpu);
  if (placement.copy) {
    return {worker.ordinal, find(home).ordinal, find(home).ordinal};
  }
  // CUDA cannot be asked about peer access to a hidden GPU. Opening the pool will fail without it.
  const auto visible = std::ranges::find(gpus, home, &GpuInfo::uuid);
  if (visible != gpus.end() && !worker.peer_access.at(static_cast<std::size_t>(visible->ordinal))) {
    fail(ErrorCode::no_device, worker.uuid, " has no peer access to ", home,
         "; work on that GPU, or set `copy` to work on copies");
  }
  return {worker.ordinal, worker.ordinal, visible == gpus.end() ? -1 : visible->ordinal};
}

std::string spell_uuid(const GpuUuid& uuid) {
  boost::uuids::uuid value{};
  std::ranges::copy(uuid, value.begin());
  return "GPU-" + boost::uuids::to_string(value);
}

std::string spell_cuda_version(int version) {
  return concat(version / 1000, '.', version % 1000 / 10);
}

void require_same_cuda(const Segment& segment, int runtime, int driver) {
  const ChannelInfo& owner = segment.header().info;
  if (owner.cuda_runtime / 1000 != runtime / 1000 || owner.cuda_driver != driver) {
    fail(ErrorCode::incompatible, "the owner of channel \"", segment.name(),
         "\" uses CUDA runtime ", spell_cuda_version(owner.cuda_runtime), " on driver ",
         spell_cuda_version(owner.cuda_driver), ", but this process uses runtime ",
         spell_cuda_version(runtime), " on driver ", spell_cuda_version(driver),
         "; build both with the same major CUDA version and run them on the same driver");
  }
}

}  // namespace baton::detail

std::size_t baton::available_memory(Backend backend, int device) {
  return backend == Backend::host ? detail::available_shared_memory()
                                  : detail::available_gpu_memory(device);
}

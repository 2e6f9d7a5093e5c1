// A host channel as a peer with a GPU uses it. The other peers need no CUDA.
#include "shared/fail.hpp"
#include "shared/gpu_device.hpp"
#include "shared/host_event.hpp"

namespace baton::detail {

namespace {

class PinnedDevice final : public GpuDevice {
 public:
  using GpuDevice::GpuDevice;

  [[nodiscard]] Traits traits() const override {
    Traits traits = GpuDevice::traits();
    traits.far = true;
    return traits;
  }

  std::shared_ptr<Event> create_event(EventRecord& record) override {
    return open_event(record, {});
  }

  std::shared_ptr<Event> open_event(EventRecord& record, const IpcHandle& /*handle*/) override {
    return std::make_shared<HostEvent>(record);
  }

  void record(Event& event, Streams streams, bool /*extend*/) override {
    const Gpu::Scope scope{gpu_};
    SmallCounter& pending = static_cast<HostEvent&>(event).pending;
    for (Stream stream : streams) {
      ++pending;
      // CUDA skips a host function after a fault, so this fence too passes only for good data.
      check_cuda(cudaLaunchHostFunc(
                     stream, [](void* count) { --*static_cast<SmallCounter*>(count); }, &pending),
                 "record a fence");
    }
  }
};

}  // namespace

std::unique_ptr<Device> pin_host_device(const Segment& segment, const std::string& uuid) {
  const Gpu gpu{choose_route(list_gpus(), uuid, {}).worker};
  const Gpu::Scope scope{gpu};
  if (gpu_attribute(cudaDevAttrCanUseHostPointerForRegisteredMem, gpu.ordinal()) == 0) {
    fail(ErrorCode::no_device, uuid,
         " cannot use pinned host memory at its host address; attach "
         "without naming a GPU, and copy");
  }
  const Geometry& sizes = segment.layout().geometry;
  const auto mapping = segment.file().map(sizes.control_bytes, sizes.pool_bytes);
  check_cuda(cudaHostRegister(mapping.get(), sizes.pool_bytes, cudaHostRegisterMapped),
             "pin " + readable_bytes(sizes.pool_bytes));
  const auto unpin = [gpu, mapping](void* memory) {
    const Gpu::Scope current{gpu};
    static_cast<void>(cudaHostUnregister(memory));
  };
  return std::make_unique<PinnedDevice>(gpu, std::shared_ptr<void>{mapping.get(), unpin});
}

}  // namespace baton::detail

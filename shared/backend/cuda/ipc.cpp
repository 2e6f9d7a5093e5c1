// The cuda-ipc back end: one cudaMalloc and interprocess events, shared through their handles.
#include <baton/support/fail.hpp>
#include <bit>
#include <map>
#include <mutex>

#include "shared/backend/cuda/backends.hpp"

namespace baton::detail {

namespace {

/// What this process has exported. CUDA refuses to open a handle in the process that made it, so
/// both ends share the object instead.
template <class T>
class Exports {
 public:
  static Exports& of_process() {
    static auto* const exports = new Exports;  // Never destroyed: a monitor may outlive main.
    return *exports;
  }

  void add(const IpcHandle& handle, const std::shared_ptr<T>& object) {
    const std::lock_guard lock{mutex_};
    std::erase_if(objects_, [](const auto& entry) { return entry.second.expired(); });
    objects_[handle] = object;
  }

  std::shared_ptr<T> find(const IpcHandle& handle) {
    const std::lock_guard lock{mutex_};
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second.lock();
  }

 private:
  std::mutex mutex_;
  std::map<IpcHandle, std::weak_ptr<T>> objects_;
};

class IpcDevice final : public GpuDevice {
 public:
  using GpuDevice::GpuDevice;

  std::shared_ptr<Event> create_event(EventRecord& record) override {
    const Gpu::Scope scope{gpu()};
    auto event = std::make_shared<IpcEvent>(
        gpu(), make_event(cudaEventInterprocess | cudaEventDisableTiming));
    cudaIpcEventHandle_t handle{};
    check_cuda(cudaIpcGetEventHandle(&handle, event->event.get()), "export an event");
    record.handle = std::bit_cast<IpcHandle>(handle);
    Exports<Event>::of_process().add(record.handle, event);
    return event;
  }

  std::shared_ptr<Event> open_event(EventRecord& /*record*/, const IpcHandle& handle) override {
    if (auto local = Exports<Event>::of_process().find(handle)) {
      return local;
    }
    const Gpu::Scope scope{gpu()};
    cudaEvent_t event = nullptr;
    check_cuda(cudaIpcOpenEventHandle(&event, std::bit_cast<cudaIpcEventHandle_t>(handle)),
               "open the owner's event");
    return std::make_shared<IpcEvent>(gpu(), OwnedEvent{event});
  }

  void record(Event& event, Streams streams, bool extend) override {
    const Gpu::Scope scope{gpu()};
    auto& target = static_cast<IpcEvent&>(event);
    const StreamId id = identify(streams);
    const bool direct = id != several_streams && (!extend || id == target.last_stream);
    Stream last = direct ? streams.front() : join(streams);
    if (extend && !direct) {
      check_cuda(cudaStreamWaitEvent(last, target.event.get()), "extend a fence");
    }
    check_cuda(cudaEventRecord(target.event.get(), last), "record a fence");
    target.last_stream = direct ? id : several_streams;
  }

 private:
  struct IpcEvent final : Event {
    IpcEvent(const Gpu& own_gpu, OwnedEvent own) : gpu{own_gpu}, event{std::move(own)} {}

    [[nodiscard]] bool passed() const override {
      const Gpu::Scope scope{gpu};
      return check_finished(cudaEventQuery(event.get()), "query a fence");
    }

    Gpu gpu;
    OwnedEvent event;
    StreamId last_stream = several_streams;
  };
};

class IpcPool final : public GpuPool {
 public:
  IpcPool(const Gpu& gpu, void* memory, cudaError_t (*release)(void*))
      : memory_{memory, [gpu, release](void* pool) {
                  const Gpu::Scope scope{gpu};
                  static_cast<void>(release(pool));
                }} {}

  [[nodiscard]] std::byte* memory() const override {
    return static_cast<std::byte*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

int cuda_version(cudaError_t (*read)(int*)) {
  int version = 0;
  check_cuda(read(&version), "read the CUDA version");
  return version;
}

}  // namespace

std::shared_ptr<GpuPool> create_ipc_pool(const Segment& segment, const Gpu& gpu) {
  if (gpu_attribute(cudaDevAttrIpcEventSupport, gpu.ordinal()) == 0) {
    fail(ErrorCode::no_device, "GPU ", gpu.ordinal(),
         " does not support CUDA IPC; use the host back end");
  }
  // A smaller allocation would share its block, and so its handle, with the owner's other data.
  const std::size_t bytes = round_up(segment.layout().geometry.pool_bytes, gpu_page);
  auto pool = std::make_shared<IpcPool>(gpu, allocate_device(bytes).release(), cudaFree);
  cudaIpcMemHandle_t handle{};
  check_cuda(cudaIpcGetMemHandle(&handle, pool->memory()), "export the pool");

  claim_own_driver_files();
  ChannelInfo& info = segment.header().info;
  info.pool = std::bit_cast<IpcHandle>(handle);
  info.cuda_runtime = cuda_version(cudaRuntimeGetVersion);
  info.cuda_driver = cuda_version(cudaDriverGetVersion);
  Exports<GpuPool>::of_process().add(info.pool, pool);
  return pool;
}

std::shared_ptr<GpuPool> open_ipc_pool(const Segment& segment, const Gpu& gpu, int worker) {
  require_same_cuda(segment, cuda_version(cudaRuntimeGetVersion),
                    cuda_version(cudaDriverGetVersion));
  const ChannelInfo& info = segment.header().info;
  if (auto own = Exports<GpuPool>::of_process().find(info.pool)) {
    // The owner's events are on its GPU, and only that GPU's streams can record them.
    if (uuid_of_gpu(worker) != info.gpu) {
      fail(ErrorCode::invalid_argument, "a peer on another GPU must be a process of its own");
    }
    return own;
  }
  void* memory = nullptr;
  check_cuda(cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(info.pool),
                                  cudaIpcMemLazyEnablePeerAccess),
             "open the owner's pool on " + spell_uuid(info.gpu));
  return std::make_shared<IpcPool>(gpu, memory, cudaIpcCloseMemHandle);
}

std::unique_ptr<Device> make_ipc_device(const Segment& segment, const GpuSite& site) {
  return std::make_unique<IpcDevice>(site, segment.layout().geometry);
}

}  // namespace baton::detail

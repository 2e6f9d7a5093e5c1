// The cuda-ipc back end: one cudaMalloc and interprocess events, shared through their handles.
#include <bit>
#include <map>
#include <mutex>

#include "shared/backend.hpp"
#include "shared/fail.hpp"
#include "shared/gpu_device.hpp"

namespace baton::detail {

namespace {

/// What this process has exported. CUDA refuses to open a handle in the process that made it, so
/// both ends share the object instead.
template <class T>
class Exports {
 public:
  static Exports& of_process() {
    static auto* const exports = new Exports;  // Never destroyed: a warden may outlive main.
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

class CudaEvent final : public Event {
 public:
  CudaEvent(const Gpu& gpu, OwnedEvent event) : gpu_{gpu}, event_{std::move(event)} {}

  [[nodiscard]] bool passed() const override {
    const Gpu::Scope scope{gpu_};
    return check_finished(cudaEventQuery(get()), "query a fence");
  }
  [[nodiscard]] cudaEvent_t get() const { return event_.get(); }

  /// The stream of the last record, by its id, as handles are reused; 0 for the joining stream.
  unsigned long long last_stream = 0;

 private:
  Gpu gpu_;
  OwnedEvent event_;
};

std::shared_ptr<void> own_pool(const Gpu& gpu, void* pool, cudaError_t (*release)(void*)) {
  return {pool, [gpu, release](void* memory) {
            const Gpu::Scope scope{gpu};
            static_cast<void>(release(memory));
          }};
}

class CudaDevice : public GpuDevice {
 public:
  CudaDevice(const Gpu& gpu, std::shared_ptr<void> pool)
      : GpuDevice{gpu, std::move(pool)}, joiner_{make_stream()} {}

  std::shared_ptr<Event> create_event(EventRecord& record) override {
    const Gpu::Scope scope{gpu_};
    auto event = std::make_shared<CudaEvent>(
        gpu_, make_event(cudaEventInterprocess | cudaEventDisableTiming));
    cudaIpcEventHandle_t handle{};
    check_cuda(cudaIpcGetEventHandle(&handle, event->get()), "export an event");
    record.handle = std::bit_cast<IpcHandle>(handle);
    Exports<Event>::of_process().add(record.handle, event);
    return event;
  }

  std::shared_ptr<Event> open_event(EventRecord& /*record*/, const IpcHandle& handle) override {
    if (auto local = Exports<Event>::of_process().find(handle)) {
      return local;
    }
    const Gpu::Scope scope{gpu_};
    cudaEvent_t event = nullptr;
    check_cuda(cudaIpcOpenEventHandle(&event, std::bit_cast<cudaIpcEventHandle_t>(handle)),
               "open the owner's event");
    return std::make_shared<CudaEvent>(gpu_, OwnedEvent{event});
  }

  void record(Event& event, Streams streams, bool extend) override {
    const Gpu::Scope scope{gpu_};
    auto& target = static_cast<CudaEvent&>(event);
    unsigned long long id = 0;
    check_cuda(cudaStreamGetId(streams.front(), &id), "identify a stream");
    Stream last = streams.front();
    if (streams.size() > 1 || (extend && target.last_stream != id + 1)) {
      // Joined on a stream of our own, so that the caller's streams never wait for each other.
      last = joiner_.get();
      if (extend) {
        check_cuda(cudaStreamWaitEvent(last, target.get()), "extend a fence");
      }
      join(last, streams);
    }
    check_cuda(cudaEventRecord(target.get(), last), "record a fence");
    target.last_stream = last == joiner_.get() ? 0 : id + 1;
  }

 private:
  OwnedStream joiner_;
};

/// Works on a copy of the pool, for a GPU that cannot reach it.
class CopyingDevice final : public CudaDevice {
 public:
  CopyingDevice(const Gpu& gpu, std::shared_ptr<void> original, int home, const Geometry& sizes)
      : CudaDevice{gpu, own_pool(gpu, allocate_device(sizes.pool_bytes).release(), cudaFree)},
        original_{std::static_pointer_cast<std::byte>(std::move(original))},
        home_{home} {
    const Extent constants{sizes.pool_bytes - sizes.rules.constant_bytes,
                           sizes.rules.constant_bytes};
    fetch({&constants, 1});
  }

  [[nodiscard]] Traits traits() const override {
    Traits traits = CudaDevice::traits();
    traits.copies = true;
    return traits;
  }

  void fetch(std::span<const Extent> extents) override {
    const Gpu::Scope scope{gpu_};
    for (const auto [offset, bytes] : extents) {
      check_cuda(cudaMemcpyPeerAsync(pool() + offset, gpu_.ordinal(), original_.get() + offset,
                                     home_, bytes, own_stream()),
                 "copy a job from the pool's GPU");
    }
    check_cuda(cudaStreamSynchronize(own_stream()), "copy a job from the pool's GPU");
  }

  void write_back(std::span<const Extent> extents, Streams streams) override {
    const Gpu::Scope scope{gpu_};
    join(streams.front(), streams.subspan(1));
    for (const auto [offset, bytes] : extents) {
      check_cuda(cudaMemcpyPeerAsync(original_.get() + offset, home_, pool() + offset,
                                     gpu_.ordinal(), bytes, streams.front()),
                 "copy a job to the pool's GPU");
    }
  }

 private:
  std::shared_ptr<std::byte> original_;
  int home_;
};

int cuda_version(cudaError_t (*read)(int*)) {
  int version = 0;
  check_cuda(read(&version), "read the CUDA version");
  return version;
}

std::shared_ptr<void> open_pool(const Segment& segment, const Route& route,
                                const std::string& home) {
  const IpcHandle handle = segment.header().charter.pool;
  if (auto own = Exports<void>::of_process().find(handle)) {
    // The owner's events are on its GPU, and only that GPU's streams can record them.
    if (spell_uuid(uuid_of_gpu(route.worker)) != home) {
      fail(ErrorCode::invalid_argument, "a peer on another GPU must be a process of its own");
    }
    return own;
  }
  const Gpu gpu{route.opener};
  const Gpu::Scope scope{gpu};
  void* memory = nullptr;
  check_cuda(cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                  cudaIpcMemLazyEnablePeerAccess),
             "open the owner's pool on " + home);
  return own_pool(gpu, memory, cudaIpcCloseMemHandle);
}

}  // namespace

std::unique_ptr<Device> create_cuda_device(const Segment& segment, int ordinal) {
  const Gpu gpu{ordinal};
  const Gpu::Scope scope{gpu};
  if (gpu_attribute(cudaDevAttrIpcEventSupport, ordinal) == 0) {
    fail(ErrorCode::no_device, "GPU ", ordinal,
         " does not support CUDA IPC; use the host back end");
  }
  // A smaller allocation would share its block, and so its handle, with the owner's other data.
  constexpr std::size_t block = std::size_t{2} << 20;
  const std::size_t bytes = round_up(segment.layout().geometry.pool_bytes, block);
  if (const std::size_t free_bytes = available_gpu_memory(ordinal); bytes > free_bytes) {
    fail(ErrorCode::out_of_memory, "channel \"", segment.name(), "\" needs ", readable_bytes(bytes),
         " on GPU ", ordinal, ", but only ", readable_bytes(free_bytes),
         " is free; use fewer or smaller slots");
  }
  auto pool = own_pool(gpu, allocate_device(bytes).release(), cudaFree);
  cudaIpcMemHandle_t handle{};
  check_cuda(cudaIpcGetMemHandle(&handle, pool.get()), "export the pool");

  remove_own_driver_files_at_exit();
  Charter& charter = segment.header().charter;
  charter.pool = std::bit_cast<IpcHandle>(handle);
  charter.gpu = uuid_of_gpu(ordinal);
  charter.cuda_runtime = cuda_version(cudaRuntimeGetVersion);
  charter.cuda_driver = cuda_version(cudaDriverGetVersion);
  Exports<void>::of_process().add(charter.pool, pool);
  return std::make_unique<CudaDevice>(gpu, std::move(pool));
}

std::unique_ptr<Device> open_cuda_device(const Segment& segment, const Placement& placement) {
  const std::string home = spell_uuid(segment.header().charter.gpu);
  Route route{};
  try {
    route = choose_route(list_gpus(), home, placement);
  } catch (const Error& error) {
    fail(error.code(), "channel \"", segment.name(), "\" is on ", home, ", but ", error.what());
  }
  require_same_cuda(segment, cuda_version(cudaRuntimeGetVersion),
                    cuda_version(cudaDriverGetVersion));
  const Gpu gpu{route.worker};
  const Gpu::Scope scope{gpu};
  auto pool = open_pool(segment, route, home);
  if (placement.copy) {
    return std::make_unique<CopyingDevice>(gpu, std::move(pool), route.opener,
                                           segment.layout().geometry);
  }
  return std::make_unique<CudaDevice>(gpu, std::move(pool));
}

}  // namespace baton::detail

// The cuda-ipc back end: one cudaMalloc and interprocess events, shared through their handles.
#include <bit>
#include <map>
#include <mutex>

#include "shared/backend.hpp"
#include "shared/cuda_support.hpp"
#include "shared/fail.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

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

class CudaDevice final : public Device {
 public:
  CudaDevice(const Gpu& gpu, std::shared_ptr<void> pool)
      : gpu_{gpu},
        mps_{gpu_attribute(cudaDevAttrMpsEnabled, gpu.ordinal()) != 0},
        pool_{std::move(pool)},
        own_stream_{make_stream()},
        joiner_{make_stream()},
        joint_{make_event(cudaEventDisableTiming)} {}

  [[nodiscard]] Traits traits() const override {
    // Measured on an H100; see docs/architecture.md.
    return {gpu_.ordinal(), mps_, mps_ ? 10us : 145us, 250ms};
  }
  [[nodiscard]] std::byte* pool() const override { return static_cast<std::byte*>(pool_.get()); }

  void write(std::size_t offset, const void* source, std::size_t bytes) override {
    const Gpu::Scope scope{gpu_};
    check_cuda(
        cudaMemcpyAsync(pool() + offset, source, bytes, cudaMemcpyDefault, own_stream_.get()),
        "copy a constant");
    check_cuda(cudaStreamSynchronize(own_stream_.get()), "copy a constant");
  }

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

  std::shared_ptr<Event> open_event(EventRecord& record) override {
    if (auto local = Exports<Event>::of_process().find(record.handle)) {
      return local;
    }
    const Gpu::Scope scope{gpu_};
    cudaEvent_t event = nullptr;
    check_cuda(cudaIpcOpenEventHandle(&event, std::bit_cast<cudaIpcEventHandle_t>(record.handle)),
               "open the owner's event");
    return std::make_shared<CudaEvent>(gpu_, OwnedEvent{event});
  }

  bool idle(Stream stream) override {
    const Gpu::Scope scope{gpu_};
    return check_finished(cudaStreamQuery(stream), "query a stream");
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
      for (Stream stream : streams) {
        check_cuda(cudaEventRecord(joint_.get(), stream), "join a lease's streams");
        check_cuda(cudaStreamWaitEvent(last, joint_.get()), "join a lease's streams");
      }
    }
    check_cuda(cudaEventRecord(target.get(), last), "record a fence");
    target.last_stream = last == joiner_.get() ? 0 : id + 1;
  }

  void check_health() override { static_cast<void>(idle(own_stream_.get())); }

 private:
  Gpu gpu_;
  bool mps_;
  std::shared_ptr<void> pool_;
  OwnedStream own_stream_;
  OwnedStream joiner_;
  OwnedEvent joint_;
};

int cuda_version(cudaError_t (*read)(int*)) {
  int version = 0;
  check_cuda(read(&version), "read the CUDA version");
  return version;
}

int find_owners_gpu(const Segment& segment) {
  const GpuUuid wanted = segment.header().charter.gpu;
  std::string cause = "this process cannot see it; add that UUID to CUDA_VISIBLE_DEVICES";
  try {
    for (int ordinal = 0, count = count_gpus(); ordinal < count; ++ordinal) {
      if (uuid_of_gpu(ordinal) == wanted) {
        return ordinal;
      }
    }
  } catch (const Error& error) {
    cause = error.what();
  }
  fail(ErrorCode::no_device, "channel \"", segment.name(), "\" is on ", spell_uuid(wanted),
       ", but ", cause);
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

std::unique_ptr<Device> open_cuda_device(const Segment& segment) {
  const Gpu gpu{find_owners_gpu(segment)};
  const Gpu::Scope scope{gpu};
  require_same_cuda(segment, cuda_version(cudaRuntimeGetVersion),
                    cuda_version(cudaDriverGetVersion));
  const IpcHandle handle = segment.header().charter.pool;
  auto pool = Exports<void>::of_process().find(handle);
  if (!pool) {
    void* memory = nullptr;
    check_cuda(cudaIpcOpenMemHandle(&memory, std::bit_cast<cudaIpcMemHandle_t>(handle),
                                    cudaIpcMemLazyEnablePeerAccess),
               "open the owner's pool");
    pool = own_pool(gpu, memory, cudaIpcCloseMemHandle);
  }
  return std::make_unique<CudaDevice>(gpu, std::move(pool));
}

}  // namespace baton::detail

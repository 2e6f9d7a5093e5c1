// The interface between the protocol and a back end, and the functions that make each back end.
#pragma once

#include <baton/device.hpp>
#include <baton/slot_table.hpp>
#include <functional>
#include <memory>
#include <span>

#include "shared/protocol/segment.hpp"

namespace baton::detail {

using Streams = std::span<const Stream>;

// NOLINTBEGIN(performance-no-int-to-ptr)
inline Stream legacy_stream() { return reinterpret_cast<Stream>(1); }
/// cudaStreamPerThread, which names another stream in each thread.
inline Stream per_thread_stream() { return reinterpret_cast<Stream>(2); }
// NOLINTEND(performance-no-int-to-ptr)

/// A point in a stream's work. It has passed once the work before its last record has finished, or
/// if it was never recorded.
class Event {
 public:
  virtual ~Event() = default;
  [[nodiscard]] virtual bool passed() const = 0;
};

/// One process's mapping of a chunk, which ends with `holder`. That waits for no kernel.
struct MappedChunk {
  std::shared_ptr<void> holder;
  std::byte* data = nullptr;
  std::byte* shared = nullptr;  ///< The same as `data`, unless that is a private copy.
};

/// What a back end supplies: memory and events, nothing else.
class Device {
 public:
  /// Facts about the device that affect how jobs are batched and dispatched.
  struct Traits {
    int ordinal = -1;
    std::uint32_t gpu_tag = 0;  ///< Tells GPUs apart across processes; 0 on the host.
    bool mps = false;
    bool copies = false;  ///< `pool` is a private copy, kept up by `fetch` and `write_back`.
    bool far = false;     ///< Kernels reach the pool over a bus, so a batch is better gathered.
    /// The time to switch the GPU to another process, or on the host to wake one.
    Timeout switch_cost = std::chrono::microseconds{10};
  };

  virtual ~Device() = default;

  /// Calls `started` once the device is ready: now, unless it starts CUDA only when that is needed.
  /// Until then only the calls about events, `pool` and `exports` leave CUDA alone.
  virtual void when_started(std::function<void()> started) { started(); }  // NOLINT(performance-*)
  [[nodiscard]] virtual Traits traits() const = 0;
  /// Null if the channel has neither fixed slots nor constants.
  [[nodiscard]] virtual std::byte* pool() const = 0;
  /// The pool that other peers see, which differs only with `Traits::copies`.
  [[nodiscard]] virtual std::byte* shared_pool() const { return pool(); }
  /// Copies into the pool, and waits until that is done.
  virtual void write(std::size_t offset, const void* source, std::size_t bytes) = 0;
  /// Makes the pool read-only from `offset` on, as far as the back end can.
  virtual void forbid_writes_from(std::size_t /*offset*/) {}
  /// For the owner: what a peer needs, beside the segment, to map the pool.
  [[nodiscard]] virtual std::span<const Descriptor> exports() const { return {}; }

  /// Allocates a chunk of the back end's memory, which lives while any process has this descriptor
  /// or a mapping of it. Throws `out_of_memory`.
  virtual Descriptor create_chunk(std::size_t bytes) = 0;
  virtual MappedChunk map_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) = 0;

  /// For the owner: makes an event and exports it to `record`.
  virtual std::shared_ptr<Event> create_event(EventRecord& record) = 0;
  virtual std::shared_ptr<Event> open_event(EventRecord& record, const IpcHandle& handle) = 0;

  /// Whether a stream is affected by CUDA graph capture.
  enum class Capture {
    none,
    active,    ///< The stream's work is going into a graph, and not running.
    blocking,  ///< It is the legacy stream, which nobody may use while a blocking one is captured.
  };
  /// A stream for which this is not `none` must not be used: that would invalidate the capture.
  [[nodiscard]] virtual Capture capture(Stream /*stream*/) const { return Capture::none; }
  /// Waits for all of this process's work on the device, without touching any stream.
  virtual void wait_for_all_work() const {}

  /// Whether the stream has no work left. Only one thread at a time may call this, `record` or
  /// `check_health`.
  virtual bool idle(Stream stream) = 0;
  /// Makes `event` pass after the streams' work. With `extend`, after its last record's work too.
  virtual void record(Event& event, Streams streams, bool extend) = 0;
  /// Throws if this process's work on the device has faulted.
  virtual void check_health() = 0;

  /// Copies `row_bytes` of each slot into new memory. The rows are followed by a second copy, from
  /// which `scatter` tells what has changed. The memory's release is ordered on the stream.
  virtual std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                            Stream stream) = 0;
  /// Copies back the bytes that have changed, so that what was written straight to the slots stays.
  /// It runs on the first stream, after the work of all.
  virtual void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
                       Streams streams) = 0;

  /// A range of a private copy, and where it lies in shared memory.
  struct Extent {
    std::byte* data;
    std::byte* shared;
    std::size_t bytes;
  };
  /// With `Traits::copies`, copies from the shared pool, and waits until that is done.
  virtual void fetch(std::span<const Extent> /*extents*/) {}
  /// Copies back to it on the first stream, after the work of all.
  virtual void write_back(std::span<const Extent> /*extents*/, Streams /*streams*/) {}
};

/// For the owner: allocates the pool and exports it to the segment.
std::unique_ptr<Device> create_device(const Segment& segment, int ordinal, bool start_cuda);
/// Maps the owner's pool, given its `exports`, for the peer with this record.
std::unique_ptr<Device> open_device(const Segment& segment, PeerRecord& record,
                                    const Placement& placement,
                                    std::span<const Descriptor> exports);

std::unique_ptr<Device> map_host_device(const Segment& segment);
std::unique_ptr<Device> create_cuda_device(const Segment& segment, int ordinal);
std::unique_ptr<Device> open_cuda_device(const Segment& segment, PeerRecord& record,
                                         const Placement& placement,
                                         std::span<const Descriptor> exports);
std::unique_ptr<Device> pin_host_device(const Segment& segment, PeerRecord& record,
                                        const std::string& uuid);
/// Stands in for the device that `start` makes, until something needs CUDA. For `cuda_vmm` with no
/// pool.
std::unique_ptr<Device> make_lazy_device(std::function<std::unique_ptr<Device>()> start);
std::size_t available_gpu_memory(int ordinal);

/// What the owner needs to know of a GPU before it creates a channel there.
struct GpuIdentity {
  GpuUuid uuid;
  std::size_t memory_bytes;
};

/// Creates no context. Throws `no_device`, with the reason, if there is no such GPU.
GpuIdentity identify_gpu(int ordinal);

/// The GPUs, by ordinal, through which a peer uses a pool.
struct Route {
  int worker;
  int opener;     ///< The GPU that maps the pool: `worker`, or the pool's own when copying.
  int home = -1;  ///< The pool's GPU, or -1 if this process cannot see it.
};

/// Throws `no_device`, with the remedy, if `placement` cannot reach the GPU `home` from among
/// `gpus`.
Route choose_route(const std::vector<GpuInfo>& gpus, const std::string& home,
                   const Placement& placement);

/// "GPU-5fd4b9d1-…", as nvidia-smi and CUDA_VISIBLE_DEVICES spell it.
std::string spell_uuid(const GpuUuid& uuid);
/// Throws `incompatible` unless a process with these versions may open the channel's handles.
void require_same_cuda(const Segment& segment, int runtime, int driver);
/// "13.0" for 13000.
std::string spell_cuda_version(int version);

}  // namespace baton::detail

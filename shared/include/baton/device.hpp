#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

struct CUstream_st;

namespace baton {

/// The same type as `cudaStream_t`. Null is the legacy default stream. Host channels ignore it.
using Stream = CUstream_st*;

/// Stands for no stream at all. A lease that is taken with it waits for no GPU work when it is
/// handed on, unless streams are added to it.
inline Stream no_stream() {
  return reinterpret_cast<Stream>(-1);  // NOLINT(performance-no-int-to-ptr)
}

/// The mechanism by which a channel's pool is shared.
enum class Backend {
  cuda_ipc,  ///< GPU memory and events, shared through CUDA IPC handles.
  host,      ///< Shared host memory. Needs no GPU.
  /// GPU memory that is passed over a socket. It reaches containers and other users, and stays
  /// valid if the owner dies.
  cuda_vmm,
  /// Chooses `cuda_vmm` for a channel with a socket, or for a broadcast, whose readers it keeps
  /// from writing. Otherwise it chooses `cuda_ipc`. It never chooses `host`.
  automatic,
};

/// Returns the back end's name, such as "cuda-ipc".
[[nodiscard]] std::string_view to_string(Backend backend);

/// The back ends that a channel can have, which leaves out `automatic`.
inline constexpr std::array backends{Backend::cuda_ipc, Backend::cuda_vmm, Backend::host};

/// Returns the back end that `to_string` gives this name, or nothing if there is none.
[[nodiscard]] std::optional<Backend> backend_named(std::string_view name);

/// Returns the back end that `Backend::automatic` chooses for such a channel.
constexpr Backend usual_gpu_backend(bool has_socket, bool broadcast, bool has_pool) {
  return has_socket || broadcast || !has_pool ? Backend::cuda_vmm : Backend::cuda_ipc;
}

/// Describes one GPU.
struct GpuInfo {
  int ordinal = 0;                  ///< Its CUDA device number in this process.
  std::string name;                 ///< Its product name.
  std::string uuid;                 ///< Its identifier, which is the same in every process.
  std::size_t memory_bytes = 0;     ///< Its total memory.
  int compute_major = 0;            ///< The major number of its compute capability.
  int compute_minor = 0;            ///< The minor number of its compute capability.
  bool unified_addressing = false;  ///< Whether it shares one address space with the host.
  bool ipc = false;                 ///< Whether it supports CUDA IPC.
  bool shareable = false;           ///< Whether its compute mode lets several processes use it.
  std::vector<bool> peer_access;    ///< By ordinal: whether this GPU can reach that one's memory.
};

/// Returns the GPUs that this process can see. It creates no context, and waits for no GPU work.
/// Throws `no_device`, with the reason, if there is none.
[[nodiscard]] std::vector<GpuInfo> list_gpus();

/// Returns the size of the largest pool that could be allocated now. For a GPU it creates a
/// context, and throws `no_device` if there is no such GPU. It waits for no GPU work.
[[nodiscard]] std::size_t available_memory(Backend backend, int device = 0);

/// Queues a copy between any host or GPU memory on `stream` of GPU `device`. It blocks only where
/// `cudaMemcpyAsync` does. Throws `cuda` if that fails.
void copy_async(void* target, const void* source, std::size_t bytes, int device, Stream stream);
/// Blocks until the work on `stream` of GPU `device` has finished. Throws `cuda` if it failed.
void synchronize(int device, Stream stream);

/// Returns a non-blocking stream of Baton's own, for short work that depends on no other. The
/// stream lasts as long as the process. Does not block. Throws `cuda` if it cannot be created.
[[nodiscard]] Stream side_stream(int device);
/// Returns whether a graph capture keeps work from running on the stream now. Does not block.
[[nodiscard]] bool is_capturing(int device, Stream stream);

/// While it lives, the calling thread's allocations and queries do not invalidate a graph that is
/// being captured on other streams. CUDA must have started. No call blocks.
class RelaxedCapture {
 public:
  /// Switches this thread to CUDA's relaxed capture mode.
  RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  /// Restores this thread's previous capture mode.
  ~RelaxedCapture();  // NOLINT(performance-trivially-destructible): not with CUDA

 private:
  int mode_ = 0;
};

}  // namespace baton

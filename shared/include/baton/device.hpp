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

enum class Backend {
  cuda_ipc,  ///< GPU memory and events, shared through CUDA IPC handles.
  host,      ///< Shared host memory. Needs no GPU.
  cuda_vmm,  ///< GPU memory passed over a socket: for containers, other users, a mortal owner.
  /// On a GPU: `cuda_vmm` for a broadcast, whose readers it keeps from writing, or for a channel
  /// with a socket; otherwise `cuda_ipc`.
  automatic,
};

[[nodiscard]] std::string_view to_string(Backend backend);

/// The back ends that a channel can have, which leaves out `automatic`.
inline constexpr std::array backends{Backend::cuda_ipc, Backend::cuda_vmm, Backend::host};

/// The back end that `to_string` spells like this, if there is one.
[[nodiscard]] std::optional<Backend> backend_named(std::string_view name);

/// What `Backend::automatic` stands for.
constexpr Backend usual_gpu_backend(bool has_socket, bool broadcast) {
  return has_socket || broadcast ? Backend::cuda_vmm : Backend::cuda_ipc;
}

struct GpuInfo {
  int ordinal = 0;
  std::string name;
  std::string uuid;
  std::size_t memory_bytes = 0;
  int compute_major = 0;
  int compute_minor = 0;
  bool unified_addressing = false;
  bool ipc = false;
  bool shareable = false;         ///< The compute mode lets several processes use it.
  std::vector<bool> peer_access;  ///< By ordinal: whether this GPU can reach that one's memory.
};

/// The GPUs that this process can see; creates no context. Throws `no_device`, with the reason,
/// if there is none.
[[nodiscard]] std::vector<GpuInfo> list_gpus();

/// The largest pool that could be allocated now. For a GPU this creates a context on it.
[[nodiscard]] std::size_t available_memory(Backend backend, int device = 0);

/// Copies between any host or GPU memory, in the order of `stream` on GPU `device`.
void copy_async(void* target, const void* source, std::size_t bytes, int device, Stream stream);
void synchronize(int device, Stream stream);

/// A non-blocking stream of Baton's own, for short work that depends on no other. It lasts as long
/// as the process.
[[nodiscard]] Stream side_stream(int device);
/// Whether work cannot run on the stream now, because a graph is being captured.
[[nodiscard]] bool is_capturing(int device, Stream stream);

/// While it lives, the calling thread's allocations and queries do not invalidate a graph that is
/// being captured on other streams. CUDA must have started.
class RelaxedCapture {
 public:
  RelaxedCapture();
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture();  // NOLINT(performance-trivially-destructible): not with CUDA

 private:
  int mode_ = 0;
};

}  // namespace baton

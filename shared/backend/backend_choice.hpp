// How a user's words, or their absence, choose a back end.
#pragma once

#include <array>
#include <baton/device.hpp>
#include <optional>

namespace baton::detail {

inline constexpr std::array backends{Backend::cuda_ipc, Backend::cuda_vmm, Backend::host};

inline std::optional<Backend> backend_named(std::string_view name) {
  for (const Backend backend : backends) {
    if (to_string(backend) == name) {
      return backend;
    }
  }
  return std::nullopt;
}

/// What `Backend::automatic` stands for.
constexpr Backend usual_gpu_backend(bool has_socket, bool broadcast) {
  return has_socket || broadcast ? Backend::cuda_vmm : Backend::cuda_ipc;
}

}  // namespace baton::detail

// How the command and the Python package turn a user's words into a back end.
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

/// For a channel on a GPU whose user named no back end.
constexpr Backend usual_gpu_backend(bool has_socket) {
  return has_socket ? Backend::cuda_vmm : Backend::cuda_ipc;
}

}  // namespace baton::detail

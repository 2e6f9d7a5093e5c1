#include <spdlog/spdlog.h>

#include <charconv>

#include "cli/commands.hpp"
#include "cli/json.hpp"
#include "shared/fail.hpp"

namespace baton::cli {

namespace {

std::string_view yes_or_no(bool value) { return value ? "yes" : "no"; }

void print_text(const std::vector<GpuInfo>& gpus) {
  for (const GpuInfo& gpu : gpus) {
    fmt::print(
        "cuda:{}  {}\n  UUID                {}\n  memory              {}\n"
        "  compute capability  {}.{}\n  unified addressing  {}\n  IPC                 {}\n",
        gpu.ordinal, gpu.name, gpu.uuid, detail::readable_bytes(gpu.memory_bytes),
        gpu.compute_major, gpu.compute_minor, yes_or_no(gpu.unified_addressing),
        yes_or_no(gpu.ipc));
  }
  fmt::print("\nPeer access, from row to column:\n{:8}", "");
  for (const GpuInfo& gpu : gpus) {
    fmt::print("  cuda:{:<2}", gpu.ordinal);
  }
  for (const GpuInfo& gpu : gpus) {
    fmt::print("\ncuda:{:<3}", gpu.ordinal);
    for (int peer = 0; const bool reachable : gpu.peer_access) {
      fmt::print("  {:7}", peer++ == gpu.ordinal ? "self" : yes_or_no(reachable));
    }
  }
  fmt::print("\n");
}

void print_json(const std::vector<GpuInfo>& gpus) {
  Json list = Json::array();
  for (const GpuInfo& gpu : gpus) {
    list.push_back(
        {{"ordinal", gpu.ordinal},
         {"name", gpu.name},
         {"uuid", gpu.uuid},
         {"memory_bytes", gpu.memory_bytes},
         {"compute_capability", fmt::format("{}.{}", gpu.compute_major, gpu.compute_minor)},
         {"unified_addressing", gpu.unified_addressing},
         {"ipc", gpu.ipc},
         {"peer_access", gpu.peer_access}});
  }
  print_line(list);
}

}  // namespace

int devices(bool json) {
  (json ? print_json : print_text)(list_gpus());
  return 0;
}

vector_add::Place choose_place(const std::string& device, std::optional<Backend> backend,
                               bool has_socket) {
  if (backend && device != "auto" && (backend == Backend::host) != (device == "host")) {
    detail::fail(ErrorCode::invalid_argument, "--backend ", to_string(*backend),
                 " cannot be on --device ", detail::printable(device));
  }
  if (device == "host" || backend == Backend::host) {
    return {Backend::host};
  }
  const Backend on_gpu = backend.value_or(has_socket ? Backend::cuda_vmm : Backend::cuda_ipc);
  if (device == "auto") {
    try {
      return {on_gpu, list_gpus().front().ordinal};
    } catch (const Error& error) {
      if (backend) {
        throw;
      }
      spdlog::warn("no GPU is used, so this runs on the CPU with the host back end: {}",
                   error.what());
      return {Backend::host};
    }
  }
  constexpr std::string_view prefix = "cuda:";
  if (device.starts_with(prefix)) {
    int ordinal = -1;
    const char* const end = device.data() + device.size();
    if (std::from_chars(device.data() + prefix.size(), end, ordinal).ptr == end && ordinal >= 0) {
      return {on_gpu, ordinal};
    }
  }
  detail::fail(ErrorCode::invalid_argument, "--device takes auto, host or cuda:N, not \"", device,
               '"');
}

}  // namespace baton::cli

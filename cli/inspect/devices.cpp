#include <spdlog/fmt/fmt.h>

#include <baton/support/fail.hpp>

#include "cli/commands.hpp"
#include "cli/json.hpp"

namespace baton::cli {

namespace {

std::string_view yes_or_no(bool value) { return value ? "yes" : "no"; }

void print_text(const std::vector<GpuInfo>& gpus) {
  for (const GpuInfo& gpu : gpus) {
    fmt::print(
        "cuda:{}  {}\n  UUID                {}\n  memory              {}\n"
        "  compute capability  {}.{}\n  unified addressing  {}\n  IPC                 {}\n",
        gpu.ordinal, gpu.name, gpu.uuid, support::readable_bytes(gpu.memory_bytes),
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

}  // namespace baton::cli

#include "shared/os/host_memory.hpp"

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>

namespace baton::detail {

namespace {

namespace fs = std::filesystem;

/// The number after the word `label` in a file, or with no label the first thing in it.
std::optional<std::size_t> read_number(const fs::path& path, std::string_view label = {}) {
  std::ifstream file{path};
  for (std::string word; !label.empty() && file >> word && word != label;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional{number} : std::nullopt;
}

std::size_t read_meminfo(std::string_view label) {
  return read_number("/proc/meminfo", label).value_or(SIZE_MAX / 1024) * 1024;
}

/// Calls `visit(limit, used)` for each control group that limits this process's memory.
template <class Visit>
void for_each_limit(Visit visit) {
  std::ifstream groups{"/proc/self/cgroup"};
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) {
      continue;
    }
    const fs::path root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    for (fs::path group = line.substr(line.find(":/") + 2);; group = group.parent_path()) {
      const fs::path folder = root / group;
      if (const auto limit =
              read_number(folder / (unified ? "memory.max" : "memory.limit_in_bytes"))) {
        const std::size_t used =
            read_number(folder / (unified ? "memory.current" : "memory.usage_in_bytes"))
                .value_or(0);
        // Cached files give way before anyone is killed.
        const std::size_t cached =
            read_number(folder / "memory.stat", "inactive_file").value_or(0) +
            read_number(folder / "memory.stat", "active_file").value_or(0);
        visit(*limit, used - std::min(used, cached));
      }
      if (!group.has_relative_path()) {
        break;
      }
    }
  }
}

}  // namespace

std::size_t total_host_memory() {
  std::size_t bytes = read_meminfo("MemTotal:");
  for_each_limit([&](std::size_t limit, std::size_t) { bytes = std::min(bytes, limit); });
  return bytes;
}

std::size_t available_host_memory() {
  std::size_t bytes = read_meminfo("MemAvailable:");
  for_each_limit([&](std::size_t limit, std::size_t used) {
    bytes = std::min(bytes, limit - std::min(limit, used));
  });
  return bytes;
}

}  // namespace baton::detail

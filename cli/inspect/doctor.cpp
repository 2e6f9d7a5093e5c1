#include <spdlog/fmt/fmt.h>

#include <baton/admin.hpp>
#include <baton/status.hpp>
#include <baton/support/fail.hpp>

#include "cli/supervise/launch.hpp"

namespace baton::cli {

namespace {

using support::fail;
using namespace std::chrono_literals;

std::string check_gpu(const GpuInfo& gpu) {
  if (!gpu.ipc || !gpu.unified_addressing) {
    fail(ErrorCode::no_device, gpu.name, " does not support CUDA IPC; use the host back end");
  }
  if (!gpu.shareable) {
    fail(ErrorCode::no_device, "the compute mode of ", gpu.name,
         " keeps a second process out; an administrator can run `nvidia-smi -i ", gpu.uuid,
         " -c DEFAULT`");
  }
  return fmt::format("{} ({}) supports IPC, in the default compute mode", gpu.name, gpu.uuid);
}

/// Does a short `baton run`. If it fails, its processes' own messages say why.
std::string check_handoff(const std::string& device, Backend backend) {
  LaunchPlan plan = vector_add_plan(
      {.name = fmt::format("doctor-{}", getpid()),
       .consumers = 1,
       .max_restarts = 0,
       .producer_arguments = {"--device", device, "--backend", std::string{to_string(backend)},
                              "--jobs=8", "--json", "-q"},
       .consumer_arguments = {}});
  std::string complaints;
  plan.producer.filter = plan.consumers.front().filter = [&](int stream, std::string_view line) {
    if (stream == STDERR_FILENO) {
      complaints += fmt::format("\n        {}", line);
    }
    return std::string{};
  };
  plan.time_limit = 60s;
  if (const int code = supervise(plan); code != 0) {
    fail(ErrorCode::system, "the processes ended with code ", code, complaints);
  }
  return "a second process added in place, and every result was right";
}

/// Runs checks, and prints the result of each.
class Checklist {
 public:
  bool check(const std::string& subject, const std::function<std::string()>& examine) {
    bool passed = true;
    std::string finding;
    try {
      finding = examine();
    } catch (const Error& error) {
      finding = error.what();
      passed = all_passed_ = false;
    }
    fmt::print("{:5} {}: {}\n", passed ? "ok" : "FAIL", subject, finding);
    std::fflush(stdout);
    return passed;
  }

  [[nodiscard]] bool all_passed() const { return all_passed_; }

 private:
  bool all_passed_ = true;
};

}  // namespace

int doctor(const std::optional<std::string>& name, const std::string& socket,
           const std::string& device) {
  const bool every_gpu = device == "auto";
  const auto place = every_gpu ? vector_add::Place{Backend::cuda_ipc} : choose_place(device);
  if (name) {
    require_valid_name(*name);
  }
  Checklist list;
  list.check("kernel", [] {
    check_kernel();
    return "/proc and pidfd work, so deaths can be seen";
  });
  const auto examine_shared_memory = [] {
    check_shared_memory();
    return support::readable_bytes(available_memory(Backend::host)) + " free";
  };
  if (list.check("/dev/shm", examine_shared_memory)) {
    list.check("handoff on the host", [] { return check_handoff("host", Backend::host); });
  }
  std::vector<GpuInfo> gpus;
  if (place.backend != Backend::host) {
    list.check("driver", [&] {
      gpus = list_gpus();
      if (place.device >= std::ssize(gpus)) {
        static_cast<void>(
            available_memory(place.backend, place.device));  // Throws, with the reason.
      }
      const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
      return fmt::format("GPUs visible: {}{}", gpus.size(),
                         visible == nullptr ? "" : " (CUDA_VISIBLE_DEVICES may hide others)");
    });
  }
  for (const GpuInfo& gpu : gpus) {
    const std::string label = fmt::format("cuda:{}", gpu.ordinal);
    if (every_gpu || gpu.ordinal == place.device) {
      list.check(label, [&] { return check_gpu(gpu); });
      for (const Backend backend : {Backend::cuda_ipc, Backend::cuda_vmm}) {
        list.check(fmt::format("handoff on {} by {}", label, to_string(backend)),
                   [&] { return check_handoff(label, backend); });
      }
    }
  }
  if (name) {
    list.check("channel " + *name, [&] {
      check_can_attach(*name, socket);
      return "this process can attach to it";
    });
  }
  return list.all_passed() ? 0 : 1;
}

}  // namespace baton::cli

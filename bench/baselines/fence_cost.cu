// Measures what one fence for each job costs, on the GPU and on the host. That limits the rate of
// unbatched calls. Prints microseconds for each job as JSON.
#include <cuda/std/chrono>
#include <functional>

#include "bench/baselines/harness.cuh"
#include "shared/backend/cuda/driver.hpp"

using namespace baton::bench;
using namespace baton::detail;

namespace {

constexpr std::size_t jobs = 256;

/// Lets the host queue every job before the first runs.
__global__ void hold_stream() {
  using GpuClock = cuda::std::chrono::system_clock;
  for (const auto end = GpuClock::now() + cuda::std::chrono::milliseconds{10};
       GpuClock::now() < end;) {
  }
}

void measure(const char* label, const Kernels& kernels, const std::function<void()>& fence) {
  const OwnedEvent start = make_event(cudaEventDefault);
  const OwnedEvent end = make_event(cudaEventDefault);
  Seconds host{};
  float gpu_ms = 0;
  for (int round = 0; round < 3; ++round) {
    baton::vector_add::launch(hold_stream, dim3{1}, 1, kernels.stream());
    check(cudaEventRecord(start.get(), kernels.stream()));
    const auto before = Clock::now();
    for (std::size_t job = 0; job < jobs; ++job) {
      kernels.add(job);
      fence();
    }
    host = Clock::now() - before;
    check(cudaEventRecord(end.get(), kernels.stream()));
    check(cudaEventSynchronize(end.get()));
    check(cudaEventElapsedTime(&gpu_ms, start.get(), end.get()));
  }
  std::printf(R"("%s": {"gpu_us": %.2f, "host_us": %.2f})", label, gpu_ms * 1e3 / jobs,
              host.count() * 1e6 / jobs);
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words&) {
    const Settings settings{1, jobs, 50'000, Seconds{}, Shape::queue};
    const DeviceMemory pool = allocate_device(settings.pool_bytes());
    const Kernels kernels{settings, pool.get()};
    const OwnedEvent event = make_event(cudaEventInterprocess | cudaEventDisableTiming);
    const PinnedMemory word = allocate_pinned(sizeof(std::uint32_t));
    claim_own_driver_files();
    std::printf("{");
    measure("no fence", kernels, [] {});
    std::printf(", ");
    measure("IPC event", kernels, [&] { check(cudaEventRecord(event.get(), kernels.stream())); });
    std::printf(", ");
    measure("word", kernels, [&] {
      check_driver(BATON_DRIVER(cuStreamWriteValue32)(
                       kernels.stream(), reinterpret_cast<CUdeviceptr>(word.get()), 1, 0),
                   "write a word");
    });
    std::printf("}\n");
    return 0;
  });
}

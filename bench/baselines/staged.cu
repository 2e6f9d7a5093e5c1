// No shared GPU memory: jobs cross through pinned host memory, both ways. To make the most of that,
// half the slots go in each copy and launch, and the two processes work on a half each at once.
#include <array>
#include <atomic>
#include <functional>

#include "bench/baselines/harness.cuh"

using namespace baton::bench;

namespace {

struct Shared {
  float* staging;
  std::array<std::atomic<std::uint64_t>, 2> passes;  // By half; odd while the consumer has it.
  std::atomic<bool> stop;

  void prepare(const Settings& settings) {
    require(settings.consumers == 1 && settings.slots % 2 == 0 && settings.slots > 0,
            "needs one consumer and an even number of slots");
    staging = map_shared<float>(settings.slots * settings.stride());
  }
};

/// One process's own pool, and its way to the other's.
class Side {
 public:
  Side(const Settings& settings, Shared& shared) : settings_{settings}, shared_{shared} {
    check(cudaHostRegister(shared.staging, settings.slots * settings.stride() * sizeof(float), 0));
    kernels_.upload_b();
  }

  /// Fetches the half that starts at `job`, calls `work(kernels, job, count)`, and sends it on.
  template <class Work>
  void take_turn(std::uint64_t job, std::uint64_t parity, Work work) {
    const std::size_t count = settings_.slots / 2;
    const std::size_t first = job % settings_.slots;
    auto& passes = shared_.passes[first / count];
    while (passes % 2 != parity && !shared_.stop) {
    }
    float* const staged = shared_.staging + first * settings_.stride();
    kernels_.copy(kernels_.slot(first), staged, count * settings_.stride());
    work(kernels_, job, count);
    kernels_.copy(staged, kernels_.slot(first), count * settings_.stride());
    check(cudaStreamSynchronize(kernels_.stream()));
    ++passes;
  }

 private:
  Settings settings_;
  Shared& shared_;
  baton::detail::DeviceMemory pool_ = baton::detail::allocate_device(settings_.pool_bytes());
  Kernels kernels_{settings_, pool_.get()};
};

int produce(const Settings& settings, Shared& shared) {
  Side side{settings, shared};
  Stopwatch stopwatch{settings};
  for (std::uint64_t job = 0; stopwatch.running(job); job += settings.slots / 2) {
    side.take_turn(job, 0, std::mem_fn(&Kernels::check_and_fill));
  }
  shared.stop = true;
  wait_for_children();
  return report(stopwatch.rate(), found_wrong());
}

void consume(const Settings& settings, Shared& shared, std::size_t /*rank*/) {
  Side side{settings, shared};
  for (std::uint64_t job = 0; !shared.stop; job += settings.slots / 2) {
    side.take_turn(job, 1, std::mem_fn(&Kernels::add));
  }
}

}  // namespace

int main(int argc, char** argv) { return run_baseline<Shared>(argc, argv, produce, consume); }

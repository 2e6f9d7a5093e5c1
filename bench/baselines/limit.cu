// What the card allows, with no queue and no safety: two processes pass every slot back and forth,
// with one launch and one event each.
#include <atomic>

#include "bench/baselines/harness.cuh"

using namespace baton::bench;

namespace {

struct Shared {
  cudaIpcMemHandle_t pool;
  cudaIpcEventHandle_t ready;
  cudaIpcEventHandle_t done;
  std::atomic<std::uint64_t> passes;  // Odd while the consumer has the slots.
  std::atomic<bool> stop;

  static void prepare(const Settings& settings) {
    require(settings.consumers == 1 && settings.slots > 0, "needs one consumer and some slots");
  }
};

int produce(const Settings& settings, Shared& shared) {
  const auto pool = baton::detail::allocate_device(settings.pool_bytes());
  check(cudaIpcGetMemHandle(&shared.pool, pool.get()));
  cudaEvent_t ready = export_event(shared.ready);
  cudaEvent_t done = export_event(shared.done);
  const Kernels kernels{settings, pool.get()};
  kernels.upload_b();

  Stopwatch stopwatch{settings};
  for (std::uint64_t job = 0; stopwatch.running(job); job += settings.slots) {
    kernels.check_and_fill(job, settings.slots);
    check(cudaEventRecord(ready, kernels.stream()));
    for (++shared.passes; shared.passes % 2 != 0;) {
    }
    spin_until_passed(done);
  }
  shared.stop = true;
  wait_for_children();
  return report(stopwatch.rate(), found_wrong());
}

void consume(const Settings& settings, Shared& shared, std::size_t /*rank*/) {
  while (shared.passes == 0) {
  }
  void* pool = nullptr;
  check(cudaIpcOpenMemHandle(&pool, shared.pool, cudaIpcMemLazyEnablePeerAccess));
  cudaEvent_t ready = open_event(shared.ready);
  cudaEvent_t done = open_event(shared.done);
  const Kernels kernels{settings, pool};

  while (!shared.stop) {
    if (shared.passes % 2 != 0) {
      spin_until_passed(ready);
      kernels.add(0, settings.slots);
      check(cudaEventRecord(done, kernels.stream()));
      ++shared.passes;
    }
  }
  check(cudaIpcCloseMemHandle(pool));
}

}  // namespace

int main(int argc, char** argv) { return run_baseline<Shared>(argc, argv, produce, consume); }

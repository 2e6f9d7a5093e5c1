// The simplest CUDA IPC that is correct: processes take turns, and each waits for its stream before
// it passes the turn on. docs/cuda-ipc.md walks through this file.
#include <array>
#include <atomic>

#include "bench/baselines/harness.cuh"

using namespace baton::bench;

namespace {

enum class Turn { producer, consumer, stop };

struct Shared {
  cudaIpcMemHandle_t pool;
  std::array<std::atomic<Turn>, 64> turns;  // One slot for each consumer.

  static void prepare(const Settings& settings) {
    require(settings.slots == settings.consumers && settings.slots - 1 < 64,
            "SLOTS must equal CONSUMERS, from 1 to 64");
  }
};

Turn wait_while(const std::atomic<Turn>& turn, Turn other) {
  while (turn == other) {
  }
  return turn;
}

int produce(const Settings& settings, Shared& shared) {
  void* pool = nullptr;
  check(cudaMalloc(&pool, settings.pool_bytes()));
  check(cudaIpcGetMemHandle(&shared.pool, pool));
  const Kernels kernels{settings, pool};
  kernels.upload_b();

  Stopwatch stopwatch{settings};
  for (std::uint64_t job = 0; stopwatch.running(job); ++job) {
    auto& turn = shared.turns[job % settings.slots];
    wait_while(turn, Turn::consumer);
    kernels.check_and_fill(job);
    check(cudaStreamSynchronize(kernels.stream()));
    turn = Turn::consumer;
  }

  for (auto& turn : shared.turns) {
    wait_while(turn, Turn::consumer);
    turn = Turn::stop;
  }
  wait_for_children();
  check(cudaFree(pool));
  return report(stopwatch.rate(), found_wrong());
}

void consume(const Settings& settings, Shared& shared, std::size_t rank) {
  auto& turn = shared.turns[rank];
  wait_while(turn, Turn::producer);
  void* pool = nullptr;
  check(cudaIpcOpenMemHandle(&pool, shared.pool, cudaIpcMemLazyEnablePeerAccess));
  const Kernels kernels{settings, pool};

  while (wait_while(turn, Turn::producer) != Turn::stop) {
    kernels.add(rank);
    check(cudaStreamSynchronize(kernels.stream()));
    turn = Turn::producer;
  }
  check(cudaIpcCloseMemHandle(pool));
}

}  // namespace

int main(int argc, char** argv) { return run_baseline<Shared>(argc, argv, produce, consume); }

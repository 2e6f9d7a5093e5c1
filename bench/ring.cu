// What a careful engineer writes by hand: memory mapped once, a ready and a done event for each
// slot, one launch for each job, and the slots split evenly among the consumers.
#include <array>
#include <atomic>

#include "bench/harness.cuh"

using namespace baton::bench;

namespace {

struct Cell {
  cudaIpcEventHandle_t ready;
  cudaIpcEventHandle_t done;
  // Laps whose event has been recorded. A wait issued before the record would order nothing.
  alignas(128) std::atomic<std::uint64_t> ready_laps;
  alignas(128) std::atomic<std::uint64_t> done_laps;
};

struct Shared {
  cudaIpcMemHandle_t pool;
  std::atomic<bool> exported;
  std::atomic<bool> stop;
  std::array<Cell, 1024> cells;

  static void validate(const Settings& settings) {
    require(settings.consumers - 1 < settings.slots && settings.slots <= 1024,
            "needs 1 <= CONSUMERS <= SLOTS <= 1024");
  }
};

struct Events {
  cudaEvent_t ready;
  cudaEvent_t done;
};

int produce(const Settings& settings, Shared& shared) {
  const auto pool = baton::detail::allocate_device(settings.pool_bytes());
  check(cudaIpcGetMemHandle(&shared.pool, pool.get()));
  std::vector<Events> events;
  for (Cell& cell : std::span{shared.cells}.first(settings.slots)) {
    events.push_back({export_event(cell.ready), export_event(cell.done)});
  }
  const Kernels kernels{settings, pool.get()};
  kernels.upload_b();
  shared.exported = true;

  Stopwatch stopwatch{settings};
  for (std::uint64_t job = 0; stopwatch.running(job); ++job) {
    const std::size_t slot = job % settings.slots;
    const std::uint64_t lap = job / settings.slots;
    while (shared.cells[slot].done_laps != lap) {
    }
    spin_until_passed(events[slot].done);
    kernels.check_and_fill(job);
    check(cudaEventRecord(events[slot].ready, kernels.stream()));
    shared.cells[slot].ready_laps = lap + 1;
  }
  shared.stop = true;
  wait_for_consumers();
  return stopwatch.report();
}

void consume(const Settings& settings, Shared& shared, std::size_t rank) {
  while (!shared.exported) {
  }
  void* pool = nullptr;
  check(cudaIpcOpenMemHandle(&pool, shared.pool, cudaIpcMemLazyEnablePeerAccess));
  std::vector<Events> events(settings.slots);
  for (std::size_t slot = rank; slot < settings.slots; slot += settings.consumers) {
    events[slot] = {open_event(shared.cells[slot].ready), open_event(shared.cells[slot].done)};
  }
  const Kernels kernels{settings, pool};

  for (std::uint64_t lap = 0; !shared.stop; ++lap) {
    for (std::size_t slot = rank; slot < settings.slots && !shared.stop;
         slot += settings.consumers) {
      while (shared.cells[slot].ready_laps == lap && !shared.stop) {
      }
      if (!shared.stop) {
        check(cudaStreamWaitEvent(kernels.stream(), events[slot].ready));
        kernels.add(slot);
        check(cudaEventRecord(events[slot].done, kernels.stream()));
        shared.cells[slot].done_laps = lap + 1;
      }
    }
  }
  check(cudaStreamSynchronize(kernels.stream()));
  check(cudaIpcCloseMemHandle(pool));
}

}  // namespace

int main(int argc, char** argv) { return run_baseline<Shared>(argc, argv, produce, consume); }

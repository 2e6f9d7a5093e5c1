// What a careful engineer writes by hand: memory mapped once, an event for each slot and each
// process that works on it, one launch for each job, and the slots split evenly.
//
//   queue       each consumer adds to its own slots
//   upload      the same, but the producer only copies from pinned memory, and checks at the end
//   pipeline    each stage adds to every slot in turn
//   broadcast   each reader checks every slot
//   producers   each feeds its own slots to one server
#include <array>
#include <atomic>

#include "bench/baselines/harness.cuh"

using namespace baton::bench;

namespace {

constexpr std::size_t most_slots = 1024;
constexpr std::size_t most_hands = 9;

/// Says that one process's work on one slot is queued.
struct Signal {
  cudaIpcEventHandle_t handle;
  /// Laps whose event has been recorded. A wait issued before the record would order nothing.
  alignas(64) std::atomic<std::uint64_t> laps;
};

struct Shared {
  cudaIpcMemHandle_t pool;
  std::atomic<bool> exported;
  std::atomic<bool> stop;
  std::atomic<bool> wrong;
  std::atomic<double> rate;
  std::atomic<std::size_t> producers_warm;
  std::atomic<std::size_t> producers_done;
  /// By slot, then by "hand", which numbers the processes that work on a slot: 0 is the producer,
  /// and 1 on are those that follow it.
  std::array<std::array<Signal, most_hands>, most_slots> signals;

  static void prepare(const Settings& settings) {
    require(settings.consumers - 1 < most_hands - 1 && settings.slots <= most_slots &&
                (settings.consumers <= settings.slots || !splits_slots(settings)),
            "needs 1 to 8 CONSUMERS, and from that many to 1024 SLOTS");
  }

  static bool splits_slots(const Settings& settings) {
    return settings.shape != Shape::pipeline && settings.shape != Shape::broadcast;
  }
};

/// One process's view of the ring.
class Ring {
 public:
  /// For the owner.
  Ring(const Settings& settings, Shared& shared, void* pool)
      : settings_{settings}, shared_{shared}, kernels_{settings, pool} {
    check(cudaIpcGetMemHandle(&shared.pool, pool));
    for (std::size_t slot = 0; slot < settings.slots; ++slot) {
      for (std::size_t hand = 0; hand <= followers(); ++hand) {
        events_[slot][hand] = export_event(shared.signals[slot][hand].handle);
      }
    }
    kernels_.upload_b();
    shared.exported = true;
  }

  /// For any other.
  Ring(const Settings& settings, Shared& shared)
      : settings_{settings}, shared_{shared}, kernels_{settings, open_pool(shared)} {}

  [[nodiscard]] std::size_t followers() const {
    return Shared::splits_slots(settings_) ? 1 : settings_.consumers;
  }

  /// Feeds every `step`th slot from `first` until the time is up.
  void produce(std::size_t first, std::size_t step) {
    Stopwatch stopwatch{settings_};
    const auto source = settings_.shape == Shape::upload ? pinned_job() : nullptr;
    std::uint64_t lap = 0;
    for (; stopwatch.running(lap * settings_.slots); ++lap) {
      // Producers time the same stretch: none starts its clock while another is still opening.
      shared_.producers_warm += lap == 1 ? 1 : 0;
      while (lap == 1 && shared_.producers_warm != step) {
      }
      for (std::size_t slot = first; slot < settings_.slots; slot += step) {
        await_return(slot, lap);
        source ? kernels_.copy(kernels_.slot(slot), source.get(), settings_.elements)
               : kernels_.check_and_fill(lap * settings_.slots + slot);
        signal(slot, 0);
      }
    }
    for (std::size_t slot = 0; source && slot < settings_.slots; ++slot) {
      await_return(slot, lap);
      kernels_.check_only(slot, 0, 1);
    }
    shared_.rate += stopwatch.rate() / static_cast<double>(step);
    ++shared_.producers_done;
  }

  /// Works as `hand` on every `step`th slot from `first`, for as long as `goes_on`.
  template <class GoesOn>
  void follow(std::size_t hand, std::size_t first, std::size_t step, GoesOn goes_on) {
    const std::size_t leader = settings_.shape == Shape::pipeline ? hand - 1 : 0;
    // A server takes whichever client is ready; all others go round in order.
    const bool in_order = settings_.shape != Shape::producers;
    for (std::size_t slot = first; goes_on();) {
      const std::uint64_t lap = shared_.signals[slot][hand].laps;
      const bool ready = shared_.signals[slot][leader].laps != lap;
      if (ready) {
        check(cudaStreamWaitEvent(kernels_.stream(), event(slot, leader)));
        settings_.shape == Shape::broadcast
            ? kernels_.check_only(slot, lap * settings_.slots + slot, 0)
            : kernels_.add(slot);
        signal(slot, hand);
      }
      if (ready || !in_order) {
        slot = slot + step < settings_.slots ? slot + step : first;
      }
    }
  }

  void finish() const {
    if (found_wrong()) {
      shared_.wrong = true;
    }
  }

 private:
  static void* open_pool(const Shared& shared) {
    while (!shared.exported) {
    }
    void* pool = nullptr;
    check(cudaIpcOpenMemHandle(&pool, shared.pool, cudaIpcMemLazyEnablePeerAccess));
    return pool;
  }

  [[nodiscard]] baton::detail::PinnedMemory pinned_job() const {
    auto job = baton::detail::allocate_pinned(settings_.elements * sizeof(float));
    kernels_.check_and_fill(0);
    kernels_.copy(job.get(), kernels_.slot(0), settings_.elements);
    return job;
  }

  void await_return(std::size_t slot, std::uint64_t lap) {
    for (std::size_t hand = settings_.shape == Shape::broadcast ? 1 : followers();
         hand <= followers(); ++hand) {
      while (shared_.signals[slot][hand].laps != lap) {
      }
      spin_until_passed(event(slot, hand));
    }
  }

  /// Opened in the first lap, which is not timed.
  cudaEvent_t event(std::size_t slot, std::size_t hand) {
    cudaEvent_t& own = events_[slot][hand];
    return own != nullptr ? own : own = open_event(shared_.signals[slot][hand].handle);
  }

  void signal(std::size_t slot, std::size_t hand) {
    check(cudaEventRecord(event(slot, hand), kernels_.stream()));
    ++shared_.signals[slot][hand].laps;
  }

  Settings settings_;
  Shared& shared_;
  Kernels kernels_;
  std::vector<std::array<cudaEvent_t, most_hands>> events_{settings_.slots};
};

int own(const Settings& settings, Shared& shared) {
  const auto pool = baton::detail::allocate_device(settings.pool_bytes());
  Ring ring{settings, shared, pool.get()};
  if (settings.shape == Shape::producers) {
    ring.follow(1, 0, 1, [&] { return shared.producers_done != settings.consumers; });
  } else {
    ring.produce(0, 1);
  }
  shared.stop = true;
  wait_for_children();
  ring.finish();
  return report(shared.rate, shared.wrong);
}

void join(const Settings& settings, Shared& shared, std::size_t rank) {
  Ring ring{settings, shared};
  const auto goes_on = [&] { return !shared.stop; };
  if (settings.shape == Shape::producers) {
    ring.produce(rank, settings.consumers);
  } else if (Shared::splits_slots(settings)) {
    ring.follow(1, rank, settings.consumers, goes_on);
  } else {
    ring.follow(rank + 1, 0, 1, goes_on);
  }
  ring.finish();
}

}  // namespace

int main(int argc, char** argv) { return run_baseline<Shared>(argc, argv, own, join); }

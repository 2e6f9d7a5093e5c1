// What the hand-written baselines share: the kernels and checking of `baton run`, their arguments
// and their timing. None of them uses Baton's protocol.
#pragma once

#include <map>

#include "bench/programs/processes.hpp"
#include "shared/backend/cuda/gpu.hpp"
#include "shared/vector_add/launch.cuh"
#include "shared/vector_add/tiles.cuh"

namespace baton::bench {

inline void check(cudaError_t error) { detail::check_cuda(error, "run the baseline"); }

/// How the processes are joined. `consumers` counts a pipeline's stages, or the producers of many.
enum class Shape { queue, pipeline, broadcast, producers, upload };

struct Settings {
  std::size_t consumers;
  std::size_t slots;
  std::size_t elements;
  Seconds time;
  Shape shape;

  /// In floats. The pool is `slots` of these, and then B.
  [[nodiscard]] std::size_t stride() const { return detail::round_up(elements, 64); }
  [[nodiscard]] std::size_t pool_bytes() const {
    return detail::round_up((slots + 1) * stride() * sizeof(float), std::size_t{2} << 20);
  }
};

static __device__ unsigned wrong_found;

static __global__ void add_kernel(float* first, const float* b, std::size_t stride,
                                  std::size_t elements) {
  const auto [tile, job] = vector_add::tile_going_backward();
  vector_add::add_tile(first + job * stride, b, elements, tile);
}

static __global__ void check_and_fill_kernel(float* first, std::size_t stride, std::size_t elements,
                                             vector_add::Pass pass) {
  const auto [tile, job] = vector_add::tile_going_forward();
  pass.checked_job += job;
  pass.filled_job += job;
  if (!vector_add::check_and_fill_tile(first + job * stride, elements, tile, pass)) {
    wrong_found = 1;
  }
}

/// One process's stream, and its launches on a pool. Job `n` lives in slot `n % slots`.
class Kernels {
 public:
  Kernels(const Settings& settings, void* pool)
      : settings_{settings}, pool_{static_cast<float*>(pool)} {}

  [[nodiscard]] cudaStream_t stream() const { return stream_.get(); }

  void upload_b() const {
    const auto b = vector_add::make_addend<float>(settings_.elements);
    check(cudaMemcpy(slot(settings_.slots), b.data(), b.size() * sizeof(float), cudaMemcpyDefault));
    check(cudaDeviceSynchronize());
  }

  /// Checks the results that are in the jobs' slots, and fills in the jobs.
  void check_and_fill(std::uint64_t job, std::size_t count = 1) const {
    const vector_add::Pass pass{
        static_cast<std::uint32_t>(job - settings_.slots), static_cast<std::uint32_t>(job),
        job >= settings_.slots && settings_.shape != Shape::broadcast, true,
        static_cast<std::uint8_t>(settings_.shape == Shape::pipeline ? settings_.consumers : 1)};
    vector_add::launch(check_and_fill_kernel, grid(count), block, stream(),
                       slot(job % settings_.slots), settings_.stride(), settings_.elements, pass);
  }

  /// Checks that a slot has a job to which B was added `adds` times, and changes nothing.
  void check_only(std::size_t index, std::uint64_t job, std::uint8_t adds) const {
    vector_add::launch(check_and_fill_kernel, grid(1), block, stream(), slot(index),
                       settings_.stride(), settings_.elements,
                       vector_add::Pass{static_cast<std::uint32_t>(job), 0, true, false, adds});
  }

  void add(std::uint64_t job, std::size_t count = 1) const {
    vector_add::launch(add_kernel, grid(count), block, stream(), slot(job % settings_.slots),
                       slot(settings_.slots), settings_.stride(), settings_.elements);
  }

  void copy(void* target, const void* source, std::size_t floats) const {
    check(cudaMemcpyAsync(target, source, floats * sizeof(float), cudaMemcpyDefault, stream()));
  }

  [[nodiscard]] float* slot(std::size_t index) const { return pool_ + index * settings_.stride(); }

 private:
  static constexpr unsigned block = vector_add::largest_tuned_block;

  [[nodiscard]] dim3 grid(std::size_t jobs) const {
    return vector_add::batch_grid(jobs, vector_add::tiles_for<float>(settings_.elements, block));
  }

  Settings settings_;
  float* pool_;
  detail::OwnedStream stream_ = detail::make_stream();
};

inline bool found_wrong() {
  unsigned wrong = 0;
  check(cudaDeviceSynchronize());
  check(cudaMemcpyFromSymbol(&wrong, wrong_found, sizeof(wrong)));
  return wrong != 0;
}

/// Prints the result, and returns the exit code.
inline int report(double jobs_per_second, bool wrong) {
  std::printf("{\"jobs_per_second\": %.1f, \"wrong\": %d, \"mps\": %d}\n", jobs_per_second,
              wrong ? 1 : 0, detail::gpu_attribute(cudaDevAttrMpsEnabled, 0));
  return wrong ? 1 : 0;
}

/// Times whole laps of the ring, after two to warm up.
class Stopwatch {
 public:
  explicit Stopwatch(const Settings& settings) : settings_{settings} {}

  /// Call with the number of jobs started so far.
  bool running(std::uint64_t jobs) {
    if (jobs % settings_.slots != 0 || jobs < warm_up()) {
      return true;
    }
    end_ = Clock::now();
    start_ = jobs == warm_up() ? end_ : start_;
    timed_jobs_ = jobs - warm_up();
    return end_ - start_ < settings_.time;
  }

  [[nodiscard]] double rate() const {
    return static_cast<double>(timed_jobs_) / Seconds{end_ - start_}.count();
  }

 private:
  [[nodiscard]] std::uint64_t warm_up() const { return 2 * settings_.slots; }

  Settings settings_;
  Clock::time_point start_;
  Clock::time_point end_;
  std::uint64_t timed_jobs_ = 0;
};

/// Creates an interprocess event, and writes its handle where peers can read it.
inline cudaEvent_t export_event(cudaIpcEventHandle_t& handle) {
  cudaEvent_t event = detail::make_event(cudaEventInterprocess | cudaEventDisableTiming).release();
  check(cudaIpcGetEventHandle(&handle, event));
  return event;
}

inline cudaEvent_t open_event(const cudaIpcEventHandle_t& handle) {
  cudaEvent_t event = nullptr;
  check(cudaIpcOpenEventHandle(&event, handle));
  return event;
}

inline void spin_until_passed(cudaEvent_t event) {
  while (!detail::check_finished(cudaEventQuery(event), "query an event")) {
  }
}

/// Runs `produce(settings, shared)` here and `consume(settings, shared, rank)` in child processes,
/// with one zeroed `Shared` in memory that they all see.
template <class Shared, class Produce, class Consume>
int run_baseline(int argc, char** argv, Produce produce, Consume consume) {
  return run_main(argc, argv, [&](const Words& words) {
    const std::map<std::string, Shape> shapes{{"queue", Shape::queue},
                                              {"pipeline", Shape::pipeline},
                                              {"broadcast", Shape::broadcast},
                                              {"producers", Shape::producers},
                                              {"upload", Shape::upload}};
    require(
        words.size() == 5 && shapes.contains(words[4]),
        "arguments: CONSUMERS SLOTS ELEMENTS SECONDS queue|pipeline|broadcast|producers|upload");
    const Settings settings{std::stoul(words[0]), std::stoul(words[1]), std::stoul(words[2]),
                            Seconds{std::stod(words[3])}, shapes.at(words[4])};
    Shared& shared = *map_shared<Shared>();
    shared.prepare(settings);
    start_children(settings.consumers, settings.time,
                   [&](std::size_t rank) { consume(settings, shared, rank); });
    detail::claim_own_driver_files();
    return produce(settings, shared);
  });
}

}  // namespace baton::bench

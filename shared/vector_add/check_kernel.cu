#include <baton/vector_add/checker.hpp>

#include "shared/vector_add/launch.cuh"
#include "shared/vector_add/tiles.cuh"

namespace baton::vector_add {

namespace {

using support::check_cuda;

struct Tally {
  unsigned long long wrong_jobs;
  /// By place in the batch, the last launch that found that job wrong, so that it counts only once.
  unsigned long long counted_in[limits::batch];  // NOLINT(*-avoid-c-arrays)
};

/// Where one launch reports.
struct Report {
  unsigned long long launch;
  Tally* tally;
  volatile int* alarm;

  __device__ void wrong(unsigned job) const {
    if (atomicExch(&tally->counted_in[job], launch) != launch) {
      atomicAdd(&tally->wrong_jobs, 1ULL);
      *alarm = 1;
    }
  }
};

template <class T>
__global__ void check_and_fill_batch(const __grid_constant__ BatchPass pass, std::size_t elements,
                                     Report report) {
  const auto [tile, job] = tile_going_forward();
  if (!check_and_fill_tile(pass.slots.data<T>(job), elements, tile, pass.of(job))) {
    report.wrong(job);
  }
}

/// The kernel for one job. Passing a slot table would slow the launch, for so little work.
template <class T>
__global__ void check_and_fill_alone(T* data, Pass pass, std::size_t elements, Report report) {
  if (!check_and_fill_tile(data, elements, tile_going_forward().tile, pass)) {
    report.wrong(0);
  }
}

class GpuChecker final : public Checker {
 public:
  GpuChecker(Stream stream, const TensorInfo& job)
      : stream_{stream},
        job_{job},
        block_{with_element_type(job.dtype(),
                                 []<class T>(T) {
                                   return std::min(
                                       best_block(check_and_fill_batch<T>, largest_tuned_block),
                                       best_block(check_and_fill_alone<T>, largest_tuned_block));
                                 })},
        tally_{support::allocate_device(sizeof(Tally))},
        alarm_{support::allocate_pinned(sizeof(int))} {
    *alarm() = 0;
    check_cuda(cudaMemsetAsync(tally_.get(), 0, sizeof(Tally), stream_), "clear the tally");
  }

  void run(const BatchPass& pass) override {
    with_element_type(job_.dtype(), [&]<class T>(T) {
      const dim3 grid = batch_grid(pass.slots.count, tiles_for<T>(job_.elements(), block_));
      const Report report{++launches_, static_cast<Tally*>(tally_.get()), alarm()};
      pass.slots.count == 1
          ? launch(check_and_fill_alone<T>, grid, block_, stream_, pass.slots.data<T>(0),
                   pass.of(0), job_.elements(), report)
          : launch(check_and_fill_batch<T>, grid, block_, stream_, pass, job_.elements(), report);
    });
  }

  [[nodiscard]] bool has_seen_wrong() const override { return *alarm() != 0; }

  std::uint64_t count_wrong_jobs() override {
    std::uint64_t wrong = 0;
    check_cuda(cudaMemcpyAsync(&wrong, tally_.get(), sizeof(wrong), cudaMemcpyDefault, stream_),
               "read the tally");
    check_cuda(cudaStreamSynchronize(stream_), "check the results");
    return wrong;
  }

 private:
  [[nodiscard]] volatile int* alarm() const { return static_cast<volatile int*>(alarm_.get()); }

  Stream stream_;
  TensorInfo job_;
  unsigned block_;
  support::DeviceMemory tally_;
  support::PinnedMemory alarm_;
  unsigned long long launches_ = 0;
};

}  // namespace

std::unique_ptr<Checker> make_gpu_checker(Stream stream, const TensorInfo& job) {
  return std::make_unique<GpuChecker>(stream, job);
}

}  // namespace baton::vector_add

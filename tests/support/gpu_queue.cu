#include <cuda/std/chrono>

#include "shared/vector_add/launch.cuh"
#include "tests/support/work.hpp"

namespace baton::test {

namespace {

using detail::check_cuda;

/// One kernel for everything: loading a second one could wait for a stalled first.
__global__ void run_update(Update update, const volatile int* resumes, int resumes_before) {
  using GpuClock = cuda::std::chrono::system_clock;
  const auto end = GpuClock::now() + cuda::std::chrono::nanoseconds{update.duration_ns};
  volatile std::uint32_t* words = update.words;
  do {
    for (std::size_t index = threadIdx.x; index < update.count; index += blockDim.x) {
      words[index] = words[index] * update.keep + update.amount;
    }
  } while (GpuClock::now() < end && (resumes == nullptr || *resumes == resumes_before));
}

class GpuQueue final : public Queue {
 public:
  GpuQueue() {
    *resumes() = 0;
    GpuQueue::update({});
    GpuQueue::finish();
  }

  Stream stream() override { return stream_.get(); }

  void update(const Update& update) override {
    vector_add::launch(run_update, dim3{1}, 256, stream_.get(), update, nullptr, 0);
  }

  void stall(Timeout limit) override {
    vector_add::launch(run_update, dim3{1}, 1, stream(), Update{nullptr, 0, 0, 0, limit.count()},
                       resumes(), int{*resumes()});
  }

  void resume() override { *resumes() = *resumes() + 1; }
  void finish() override { check_cuda(cudaStreamSynchronize(stream_.get()), "finish"); }
  void fault() override { update({nullptr, 1, 0, 1, 0}); }

  void peek(void* target, const void* source, std::size_t bytes) override {
    check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, side_.get()), "peek");
    check_cuda(cudaStreamSynchronize(side_.get()), "peek");
  }

 private:
  [[nodiscard]] volatile int* resumes() const { return static_cast<volatile int*>(resumes_.get()); }

  detail::OwnedStream stream_ = detail::make_stream();
  detail::OwnedStream side_ = detail::make_stream();
  detail::PinnedMemory resumes_ = detail::allocate_pinned(sizeof(int));
};

}  // namespace

std::unique_ptr<Queue> make_gpu_queue() { return std::make_unique<GpuQueue>(); }

}  // namespace baton::test

#include <baton/support/clock.hpp>
#include <baton/vector_add/stream_context.hpp>
#include <cstring>
#include <vector>

#if BATON_WITH_CUDA
#include <baton/support/cuda.hpp>
#endif

namespace baton::vector_add {

namespace {

class HostStreamContext final : public StreamContext {
 public:
  [[nodiscard]] Stream stream() const override { return nullptr; }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return {memory, memory->data()};
  }

  std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) override {
    return allocate(bytes);
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    std::memcpy(target, source, bytes);
  }

  void finish() override {}

  Seconds time(const std::function<void()>& enqueue) override {
    const auto start = support::Clock::now();
    enqueue();
    return support::Clock::now() - start;
  }
};

#if BATON_WITH_CUDA
using support::check_cuda;

class GpuStreamContext final : public StreamContext {
 public:
  explicit GpuStreamContext(int device) {
    static_cast<void>(available_memory(Backend::cuda_ipc, device));  // Explains a missing GPU.
    check_cuda(cudaSetDevice(device), "use the GPU");
    stream_ = support::make_stream();
  }

  [[nodiscard]] Stream stream() const override { return stream_.get(); }

  std::shared_ptr<std::byte> allocate(std::size_t bytes) override {
    return std::static_pointer_cast<std::byte>(
        std::shared_ptr<void>{support::allocate_device(bytes)});
  }

  std::shared_ptr<std::byte> allocate_staging(std::size_t bytes) override {
    return std::static_pointer_cast<std::byte>(
        std::shared_ptr<void>{support::allocate_pinned(bytes)});
  }

  void copy(void* target, const void* source, std::size_t bytes) override {
    check_cuda(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream()), "copy");
    finish();
  }

  void finish() override { check_cuda(cudaStreamSynchronize(stream()), "finish the GPU's work"); }

  Seconds time(const std::function<void()>& enqueue) override {
    const auto start = support::make_event(cudaEventDefault);
    const auto end = support::make_event(cudaEventDefault);
    check_cuda(cudaEventRecord(start.get(), stream()), "time a kernel");
    enqueue();
    check_cuda(cudaEventRecord(end.get(), stream()), "time a kernel");
    finish();
    float milliseconds = 0;
    check_cuda(cudaEventElapsedTime(&milliseconds, start.get(), end.get()), "time a kernel");
    return Seconds{milliseconds / 1000};
  }

 private:
  support::OwnedStream stream_;
};
#endif

}  // namespace

std::unique_ptr<StreamContext> StreamContext::open(const Place& place) {
  if (place.backend != Backend::host) {
#if BATON_WITH_CUDA
    return std::make_unique<GpuStreamContext>(place.device);
#else
    static_cast<void>(list_gpus());  // Throws, with the reason.
#endif
  }
  return std::make_unique<HostStreamContext>();
}

}  // namespace baton::vector_add

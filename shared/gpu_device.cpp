#include "shared/gpu_device.hpp"

#include <limits>

namespace baton::detail {

using namespace std::chrono_literals;

GpuDevice::GpuDevice(const Gpu& gpu, std::shared_ptr<void> pool)
    : gpu_{gpu},
      mps_{gpu_attribute(cudaDevAttrMpsEnabled, gpu.ordinal()) != 0},
      pool_{std::move(pool)},
      own_stream_{make_stream()},
      joint_{make_event(cudaEventDisableTiming)} {}

Device::Traits GpuDevice::traits() const {
  // Measured on an H100; see docs/architecture.md.
  return {.ordinal = gpu_.ordinal(), .mps = mps_, .switch_cost = mps_ ? 10us : 145us};
}

void GpuDevice::write(std::size_t offset, const void* source, std::size_t bytes) {
  const Gpu::Scope scope{gpu_};
  check_cuda(cudaMemcpyAsync(pool() + offset, source, bytes, cudaMemcpyDefault, own_stream()),
             "copy a constant");
  check_cuda(cudaStreamSynchronize(own_stream()), "copy a constant");
}

bool GpuDevice::idle(Stream stream) {
  const Gpu::Scope scope{gpu_};
  return check_finished(cudaStreamQuery(stream), "query a stream");
}

void GpuDevice::join(Stream waiter, Streams streams) {
  for (Stream stream : streams) {
    check_cuda(cudaEventRecord(joint_.get(), stream), "join a lease's streams");
    check_cuda(cudaStreamWaitEvent(waiter, joint_.get()), "join a lease's streams");
  }
}

std::shared_ptr<std::byte> GpuDevice::gather(const SlotTable& slots, std::size_t row_bytes,
                                             Stream stream) {
  const Gpu::Scope scope{gpu_};
  if (!scratch_) {
    // A pool of our own, which keeps its memory from one batch to the next.
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, gpu_.ordinal()};
    cudaMemPool_t scratch = nullptr;
    check_cuda(cudaMemPoolCreate(&scratch, &properties), "create a memory pool");
    scratch_.reset(scratch);
    auto keep = std::numeric_limits<std::uint64_t>::max();
    check_cuda(cudaMemPoolSetAttribute(scratch, cudaMemPoolAttrReleaseThreshold, &keep),
               "create a memory pool");
  }
  void* memory = nullptr;
  check_cuda(cudaMallocFromPoolAsync(&memory, slots.count * row_bytes, scratch_.get(), stream),
             "allocate room for a gathered batch");
  std::shared_ptr<std::byte> rows{static_cast<std::byte*>(memory),
                                  [gpu = gpu_, stream](std::byte* used) {
                                    const Gpu::Scope current{gpu};
                                    static_cast<void>(cudaFreeAsync(used, stream));
                                  }};
  check_cuda(copy_rows(rows.get(), slots, row_bytes, false, stream), "gather a batch");
  return rows;
}

void GpuDevice::scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
                        Streams streams) {
  const Gpu::Scope scope{gpu_};
  join(streams.front(), streams.subspan(1));
  check_cuda(copy_rows(const_cast<std::byte*>(rows), slots, row_bytes, true, streams.front()),
             "scatter a batch");
}

}  // namespace baton::detail

#include "shared/backend/cuda/device.hpp"

#include <baton/support/fail.hpp>
#include <bit>
#include <cstdlib>
#include <limits>

#include "shared/backend/cuda/backends.hpp"
#include "shared/backend/host/chunks.hpp"
#include "shared/backend/stash_backend.hpp"

namespace baton::detail {

using namespace std::chrono_literals;

namespace {

Device::Capture capture_of(Stream stream) {
  auto status = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &status);
  if (error == cudaSuccess) {
    return status == cudaStreamCaptureStatusNone ? Device::Capture::none : Device::Capture::active;
  }
  // After a fault, the next use of the stream reports it.
  static_cast<void>(cudaGetLastError());
  return error == cudaErrorStreamCaptureImplicit ? Device::Capture::blocking
                                                 : Device::Capture::none;
}

}  // namespace

GpuDevice::GpuDevice(const GpuSite& site, const Geometry& sizes)
    : site_{site},
      gpu_tag_{std::bit_cast<std::array<std::uint32_t, 4>>(uuid_of_gpu(gpu().ordinal())).front() |
               1U},
      mps_{gpu_attribute(cudaDevAttrMpsEnabled, gpu().ordinal()) != 0},
      memory_is_on_host_{sizes.backend() == Backend::host},
      copy_{site.copy_from && sizes.pool_bytes != 0 ? allocate_device(sizes.pool_bytes) : nullptr} {
  // An MPS client that cannot reach the daemon would silently run without MPS.
  if (const char* required = std::getenv("BATON_REQUIRE_MPS");
      !mps_ && required != nullptr && std::string_view{required} == "1") {
    fail(ErrorCode::no_device,
         "BATON_REQUIRE_MPS is set, but this process is no MPS client; check that the daemon runs, "
         "as this user, and that CUDA_MPS_PIPE_DIRECTORY names its folder");
  }
  if (copy_) {
    const Extent constants{static_cast<std::byte*>(copy_.get()) + sizes.constants_offset,
                           site_.pool->memory() + sizes.constants_offset,
                           sizes.config.constant_bytes};
    fetch({&constants, 1});
  }
}

Device::Traits GpuDevice::traits() const {
  // Measured on an H100; see docs/architecture.md.
  return {.ordinal = gpu().ordinal(),
          .gpu_tag = gpu_tag_,
          .mps = mps_,
          .copies = site_.copy_from.has_value(),
          .switch_cost = mps_ ? 10us : 145us};
}

Descriptor GpuDevice::create_chunk(std::size_t bytes) {
  if (memory_is_on_host_) {
    return create_host_chunk(bytes);
  }
  if (site_.home < 0) {
    fail(ErrorCode::no_device,
         "this process cannot allocate on the channel's GPU, which is hidden from it; add "
         "that GPU to CUDA_VISIBLE_DEVICES");
  }
  const Gpu::Scope scope{gpu()};
  return allocate_vmm(site_.home, bytes);
}

MappedChunk GpuDevice::map_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) {
  // Destroys the second before the first.
  const auto both = [](std::shared_ptr<void> first, std::shared_ptr<void> second) {
    return std::make_shared<std::array<std::shared_ptr<void>, 2>>(
        std::array{std::move(first), std::move(second)});
  };
  const Gpu::Scope scope{gpu()};
  if (memory_is_on_host_) {
    // CUDA pins only memory that can be written.
    const MappedChunk mapped = map_host_chunk(chunk, bytes, true);
    return {both(mapped.holder, pin(gpu(), mapped.data, bytes)), mapped.data, mapped.data};
  }
  if (!site_.copy_from) {
    return map_vmm(gpu(), chunk, bytes, writable);
  }
  const MappedChunk mapped = [&] {
    const Gpu opener{*site_.copy_from};
    const Gpu::Scope opening{opener};
    return map_vmm(opener, chunk, bytes, writable);
  }();
  const int ordinal = gpu().ordinal();
  const std::shared_ptr<std::byte> copy{
      allocate_stash(ordinal, bytes),
      [ordinal](std::byte* memory) { free_stash(ordinal, memory, {}); }};
  return {both(mapped.holder, copy), copy.get(), mapped.data};
}

void GpuDevice::write(std::size_t offset, const void* source, std::size_t bytes) {
  const Gpu::Scope scope{gpu()};
  check_cuda(cudaMemcpyAsync(pool() + offset, source, bytes, cudaMemcpyDefault, own_stream_.get()),
             "copy a constant");
  check_cuda(cudaStreamSynchronize(own_stream_.get()), "copy a constant");
}

Device::Capture GpuDevice::capture(Stream stream) const {
  const Gpu::Scope scope{gpu()};
  return capture_of(stream);
}

bool GpuDevice::idle(Stream stream) {
  const Gpu::Scope scope{gpu()};
  return check_finished(cudaStreamQuery(stream), "query a stream");
}

void GpuDevice::make_wait(Stream waiter, Streams streams) {
  for (Stream stream : streams) {
    check_cuda(cudaEventRecord(joint_.get(), stream), "join a lease's streams");
    check_cuda(cudaStreamWaitEvent(waiter, joint_.get()), "join a lease's streams");
  }
}

GpuDevice::StreamId GpuDevice::identify(Streams streams) {
  StreamId id = several_streams;
  if (streams.size() == 1) {
    check_cuda(cudaStreamGetId(streams.front(), &id), "identify a stream");
  }
  return id;
}

Stream GpuDevice::join(Streams streams) {
  make_wait(joiner_.get(), streams);
  return joiner_.get();
}

std::shared_ptr<std::byte> GpuDevice::gather(const SlotTable& slots, std::size_t row_bytes,
                                             Stream stream) {
  const Gpu::Scope scope{gpu()};
  if (!scratch_) {
    // The pool never releases memory, so that the next batch reuses it.
    scratch_ = make_memory_pool(gpu().ordinal(), std::numeric_limits<std::uint64_t>::max());
  }
  void* memory = nullptr;
  check_cuda(cudaMallocFromPoolAsync(&memory, 2 * row_bytes * slots.count, scratch_.get(), stream),
             "allocate room for a gathered batch");
  // If the stream is being captured by then, free on the side stream, where the lease has moved.
  const auto release = [gpu = gpu(), stream, side = side_stream(gpu().ordinal())](std::byte* used) {
    const Gpu::Scope current{gpu};
    static_cast<void>(cudaFreeAsync(used, capture_of(stream) == Capture::none ? stream : side));
  };
  std::shared_ptr<std::byte> rows{static_cast<std::byte*>(memory), release};
  check_cuda(copy_rows(rows.get(), slots, row_bytes, false, stream), "gather a batch");
  return rows;
}

void GpuDevice::scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
                        Streams streams) {
  const Gpu::Scope scope{gpu()};
  make_wait(streams.front(), streams.subspan(1));
  check_cuda(copy_rows(const_cast<std::byte*>(rows), slots, row_bytes, true, streams.front()),
             "scatter a batch");
}

void GpuDevice::fetch(std::span<const Extent> extents) {
  const Gpu::Scope scope{gpu()};
  for (const auto [data, shared, bytes] : extents) {
    check_cuda(cudaMemcpyPeerAsync(data, gpu().ordinal(), shared, site_.copy_from.value(), bytes,
                                   own_stream_.get()),
               "copy a job from the pool's GPU");
  }
  check_cuda(cudaStreamSynchronize(own_stream_.get()), "copy a job from the pool's GPU");
}

void GpuDevice::write_back(std::span<const Extent> extents, Streams streams) {
  const Gpu::Scope scope{gpu()};
  make_wait(streams.front(), streams.subspan(1));
  for (const auto [data, shared, bytes] : extents) {
    check_cuda(cudaMemcpyPeerAsync(shared, site_.copy_from.value(), data, gpu().ordinal(), bytes,
                                   streams.front()),
               "copy a job to the pool's GPU");
  }
}

}  // namespace baton::detail

bool baton::is_capturing(int device, Stream stream) {
  const detail::Gpu::Scope scope{detail::Gpu::remembered(device)};
  return detail::capture_of(stream) != detail::Device::Capture::none;
}

// Stands in for the CUDA back end in a host-only build.
#include "shared/backend.hpp"
#include "shared/fail.hpp"

namespace baton {

namespace {
[[noreturn]] void fail_host_only() {
  detail::fail(ErrorCode::no_device,
               "this Baton was built without CUDA; install the CUDA Toolkit, put nvcc on PATH and "
               "build again, or use the host back end");
}
}  // namespace

std::vector<GpuInfo> list_gpus() { fail_host_only(); }

void copy_async(void* /*target*/, const void* /*source*/, std::size_t /*bytes*/, int /*device*/,
                Stream /*stream*/) {
  fail_host_only();
}

void synchronize(int /*device*/, Stream /*stream*/) { fail_host_only(); }

std::size_t detail::available_gpu_memory(int /*ordinal*/) { fail_host_only(); }

std::unique_ptr<detail::Device> detail::create_cuda_device(const Segment& /*segment*/,
                                                           int /*ordinal*/) {
  fail_host_only();
}

std::unique_ptr<detail::Device> detail::pin_host_device(const Segment& /*segment*/,
                                                        const std::string& /*gpu*/) {
  fail_host_only();
}

std::unique_ptr<detail::Device> detail::open_cuda_device(const Segment& /*segment*/,
                                                         const Placement& /*placement*/,
                                                         std::span<const Descriptor> /*exports*/) {
  fail_host_only();
}

}  // namespace baton

// Stands in for the CUDA back end in a host-only build.
#include <baton/support/fail.hpp>

#include "shared/backend/backend.hpp"
#include "shared/backend/fused_copy.hpp"
#include "shared/backend/stash_backend.hpp"
#include "shared/backend/strided_copy.hpp"
#include "shared/backend/window.hpp"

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

Stream side_stream(int /*device*/) { fail_host_only(); }

bool is_capturing(int /*device*/, Stream /*stream*/) { fail_host_only(); }

RelaxedCapture::RelaxedCapture() { fail_host_only(); }

RelaxedCapture::~RelaxedCapture() = default;

void detail::copy_on_gpu(StridedCopy /*copy*/, int /*device*/, Stream /*stream*/) {
  fail_host_only();
}

void detail::copy_tiles_on_gpu(const Tiles& /*tiles*/, int /*device*/, Stream /*stream*/) {
  fail_host_only();
}

std::unique_ptr<detail::Window> detail::open_gpu_window(int /*ordinal*/, std::size_t /*bytes*/) {
  fail_host_only();
}

std::shared_ptr<void> detail::keep_for_kernels(int /*ordinal*/,
                                               const std::shared_ptr<void>& /*mapping*/) {
  fail_host_only();
}

detail::SharedEvent detail::record_event(int /*device*/, Stream /*stream*/) { fail_host_only(); }

bool detail::event_has_passed(int /*device*/, const SharedEvent& /*event*/, bool /*wait*/) {
  fail_host_only();
}

std::byte* detail::allocate_stash(int /*device*/, std::size_t /*bytes*/) { fail_host_only(); }

void detail::free_stash(int /*device*/, std::byte* /*memory*/,
                        std::span<const SharedEvent> /*after*/) noexcept {}

detail::GpuIdentity detail::identify_gpu(int /*ordinal*/) { fail_host_only(); }

std::size_t detail::available_gpu_memory(int /*ordinal*/) { fail_host_only(); }

std::unique_ptr<detail::Device> detail::create_cuda_device(const Segment& /*segment*/,
                                                           int /*ordinal*/) {
  fail_host_only();
}

std::unique_ptr<detail::Device> detail::pin_host_device(const Segment& /*segment*/,
                                                        PeerRecord& /*record*/,
                                                        const std::string& /*gpu*/) {
  fail_host_only();
}

std::unique_ptr<detail::Device> detail::open_cuda_device(const Segment& /*segment*/,
                                                         PeerRecord& /*record*/,
                                                         const Placement& /*placement*/,
                                                         std::span<const Descriptor> /*exports*/) {
  fail_host_only();
}

}  // namespace baton

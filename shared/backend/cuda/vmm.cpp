// The pool of the cuda-vmm back end: allocations that travel as descriptors, and that the driver
// keeps until the last process has unmapped them.
#include <fcntl.h>

#include <baton/support/fail.hpp>
#include <numeric>
#include <vector>

#include "shared/backend/cuda/backends.hpp"
#include "shared/backend/cuda/driver.hpp"
#include "shared/backend/window.hpp"

namespace baton::detail {

namespace {

constexpr auto as_descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Owns an allocation's handle. It is needed only until the memory is mapped and exported, as the
/// mapping and the descriptor each keep the memory alive.
struct Allocation {
  explicit Allocation(CUmemGenericAllocationHandle own) : handle{own} {}
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation() { release(handle); }

  decltype(&cuMemRelease) release = BATON_DRIVER(cuMemRelease);
  CUmemGenericAllocationHandle handle;
};

Allocation import_allocation(const Descriptor& memory) {
  CUmemGenericAllocationHandle handle = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the call takes the descriptor as a pointer
  void* const fd = reinterpret_cast<void*>(static_cast<std::intptr_t>(memory.get()));
  check_driver(BATON_DRIVER(cuMemImportFromShareableHandle)(&handle, fd, as_descriptor),
               "open the channel's memory");
  return Allocation{handle};
}

/// Allocations that are mapped side by side. Access is set for an allocation as a whole.
class VmmRange {
 public:
  VmmRange(const Gpu& gpu, std::size_t bytes) : gpu_{gpu}, bytes_{bytes} {
    if (bytes != 0) {
      check_driver(BATON_DRIVER(cuMemAddressReserve)(&start_, bytes_, gpu_page, 0, 0),
                   "reserve addresses on the GPU");
    }
  }
  VmmRange(const VmmRange&) = delete;
  VmmRange& operator=(const VmmRange&) = delete;

  ~VmmRange() {
    const Gpu::Scope scope{gpu_};
    unmap_all();
    if (bytes_ != 0) {
      free_addresses_(start_, bytes_);
    }
  }

  [[nodiscard]] std::byte* data() const {
    return reinterpret_cast<std::byte*>(start_);  // NOLINT(performance-no-int-to-ptr)
  }

  void map_next(const Allocation& part, std::size_t bytes) {
    check_driver(BATON_DRIVER(cuMemMap)(start_ + mapped_bytes(), bytes, 0, part.handle, 0),
                 "map the channel's memory");
    parts_.push_back(bytes);
  }

  void unmap_all() noexcept {
    CUdeviceptr address = start_;
    for (const std::size_t bytes : std::exchange(parts_, {})) {
      unmap_(std::exchange(address, address + bytes), bytes);
    }
  }

  void allow(std::size_t offset, bool writes) const {
    const CUmemAccessDesc access{
        {CU_MEM_LOCATION_TYPE_DEVICE, gpu_.ordinal()},
        writes ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_READ};
    if (const std::size_t end = mapped_bytes(); offset < end) {
      check_driver(BATON_DRIVER(cuMemSetAccess)(start_ + offset, end - offset, &access, 1),
                   "set the access to the channel's memory");
    }
  }

  [[nodiscard]] std::size_t mapped_bytes() const {
    return std::reduce(parts_.begin(), parts_.end());
  }

 private:
  Gpu gpu_;
  // Looked up early, as that can throw.
  decltype(&cuMemUnmap) unmap_ = BATON_DRIVER(cuMemUnmap);
  decltype(&cuMemAddressFree) free_addresses_ = BATON_DRIVER(cuMemAddressFree);
  std::size_t bytes_;
  std::vector<std::size_t> parts_;
  CUdeviceptr start_ = 0;
};

/// The sizes of a pool's allocations: one for its slots and one for its constants, if it has those.
std::vector<std::size_t> parts_of(const Geometry& sizes) {
  const std::size_t slots = round_up(sizes.constants_offset, gpu_page);
  std::vector parts{slots, round_up(sizes.pool_bytes, gpu_page) - slots};
  std::erase(parts, 0);
  return parts;
}

class VmmPool final : public GpuPool {
 public:
  VmmPool(const Geometry& sizes, const Gpu& gpu, std::span<const Descriptor> parts)
      : gpu_{gpu}, range_{gpu, round_up(sizes.pool_bytes, gpu_page)} {
    const std::vector<std::size_t> part_bytes = parts_of(sizes);
    if (parts.size() != part_bytes.size()) {
      fail(ErrorCode::incompatible, "the owner did not send its pool");
    }
    for (std::size_t part = 0; part < parts.size(); ++part) {
      range_.map_next(import_allocation(parts[part]), part_bytes[part]);
    }
    range_.allow(0, true);
  }
  VmmPool(const VmmPool&) = delete;
  VmmPool& operator=(const VmmPool&) = delete;

  ~VmmPool() override {
    // Unlike cudaFree, unmapping may not wait for kernels that still read a constant.
    if (memory() != nullptr) {
      gpu_.wait_for_all_work();
    }
  }

  [[nodiscard]] std::byte* memory() const override { return range_.data(); }
  void forbid_writes_from(std::size_t offset) override {
    const Gpu::Scope scope{gpu_};
    range_.allow(offset, false);
  }
  [[nodiscard]] std::span<const Descriptor> exports() const override { return exports_; }
  void keep_exports(std::vector<Descriptor> parts) { exports_ = std::move(parts); }

 private:
  Gpu gpu_;
  VmmRange range_;
  std::vector<Descriptor> exports_;
};

class VmmWindow final : public Window {
 public:
  VmmWindow(const Gpu& gpu, std::size_t bytes) : gpu_{gpu}, range_{gpu, bytes} {}
  VmmWindow(const VmmWindow&) = delete;
  VmmWindow& operator=(const VmmWindow&) = delete;
  ~VmmWindow() override { let_kernels_finish(); }

  [[nodiscard]] std::byte* data() const override { return range_.data(); }

  void show(const Descriptor& chunk, std::size_t bytes) override {
    const Gpu::Scope scope{gpu_};
    // Imported first, so that a failure leaves the window as it was.
    const Allocation allocation = import_allocation(chunk);
    let_kernels_finish();
    range_.unmap_all();
    range_.map_next(allocation, bytes);
    range_.allow(0, false);
  }

 private:
  /// Unmapping does not wait for them, and any stream may be reading.
  void let_kernels_finish() const noexcept {
    if (range_.mapped_bytes() != 0) {
      gpu_.wait_for_all_work();
    }
  }

  Gpu gpu_;
  VmmRange range_;
};

}  // namespace

std::unique_ptr<Window> open_gpu_window(int ordinal, std::size_t bytes) {
  const Gpu gpu{ordinal};
  const Gpu::Scope scope{gpu};
  return std::make_unique<VmmWindow>(gpu, bytes);
}

std::shared_ptr<void> keep_for_kernels(int ordinal, const std::shared_ptr<void>& mapping) {
  return {nullptr, [gpu = Gpu::remembered(ordinal), held = mapping](void*) mutable {
            gpu.wait_for_all_work();
            held.reset();
          }};
}

Descriptor allocate_vmm(int ordinal, std::size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = as_descriptor;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  std::size_t unit = 0;
  check_driver(BATON_DRIVER(cuMemGetAllocationGranularity)(&unit, &properties,
                                                           CU_MEM_ALLOC_GRANULARITY_MINIMUM),
               "use cuda-vmm on this GPU");
  if (gpu_page % unit != 0) {
    fail(ErrorCode::no_device, "cuda-vmm cannot use this GPU's pages of ", readable_bytes(unit));
  }
  CUmemGenericAllocationHandle handle = 0;
  const CUresult result = BATON_DRIVER(cuMemCreate)(&handle, bytes, &properties, 0);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    fail(ErrorCode::out_of_memory, "cannot allocate ", readable_bytes(bytes), " on GPU ", ordinal,
         ", where ", readable_bytes(available_gpu_memory(ordinal)), " is free");
  }
  check_driver(result, "allocate memory on the GPU");
  const Allocation made{handle};
  int fd = -1;
  check_driver(BATON_DRIVER(cuMemExportToShareableHandle)(&fd, made.handle, as_descriptor, 0),
               "export the channel's memory");
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  return Descriptor{fd};
}

MappedChunk map_vmm(const Gpu& gpu, const Descriptor& memory, std::size_t bytes, bool writable) {
  const auto range = std::make_shared<VmmRange>(gpu, bytes);
  range->map_next(import_allocation(memory), bytes);
  range->allow(0, writable);
  return {range, range->data(), range->data()};
}

std::shared_ptr<GpuPool> create_vmm_pool(const Geometry& sizes, const Gpu& gpu) {
  std::vector<Descriptor> parts;
  for (const std::size_t bytes : parts_of(sizes)) {
    parts.push_back(allocate_vmm(gpu.ordinal(), bytes));
  }
  auto pool = std::make_shared<VmmPool>(sizes, gpu, parts);
  pool->keep_exports(std::move(parts));
  return pool;
}

std::shared_ptr<GpuPool> open_vmm_pool(const Geometry& sizes, const Gpu& gpu,
                                       std::span<const Descriptor> exports) {
  return std::make_shared<VmmPool>(sizes, gpu, exports);
}

}  // namespace baton::detail

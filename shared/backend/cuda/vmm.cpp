// The pool of the cuda-vmm back end: allocations that travel as descriptors, and that the driver
// keeps until the last process has unmapped them.
#include <fcntl.h>

#include <baton/support/fail.hpp>
#include <vector>

#include "shared/backend/cuda/backends.hpp"
#include "shared/backend/cuda/driver.hpp"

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

/// Maps the slots and then any constants, side by side. They are separate allocations, because CUDA
/// sets access for a whole one.
class VmmPool final : public GpuPool {
 public:
  VmmPool(const Geometry& sizes, const Gpu& gpu)
      : gpu_{gpu}, bytes_{round_up(sizes.pool_bytes, gpu_page)} {
    part_bytes_ = {round_up(sizes.constants_offset, gpu_page)};
    if (part_bytes_.front() < bytes_) {
      part_bytes_.push_back(bytes_ - part_bytes_.front());
    }
    check_driver(BATON_DRIVER(cuMemAddressReserve)(&start_, bytes_, gpu_page, 0, 0),
                 "reserve addresses for the pool");
  }
  VmmPool(const VmmPool&) = delete;
  VmmPool& operator=(const VmmPool&) = delete;

  ~VmmPool() override {
    const Gpu::Scope scope{gpu_};
    // Unlike cudaFree, unmapping may not wait for kernels that still read a constant.
    gpu_.wait_for_all_work();
    CUdeviceptr address = start_;
    for (const std::size_t bytes : std::span{part_bytes_}.first(parts_mapped_)) {
      unmap_(std::exchange(address, address + bytes), bytes);
    }
    free_addresses_(start_, bytes_);
  }

  void create() {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.requestedHandleTypes = as_descriptor;
    properties.location = location();
    std::size_t unit = 0;
    check_driver(BATON_DRIVER(cuMemGetAllocationGranularity)(&unit, &properties,
                                                             CU_MEM_ALLOC_GRANULARITY_MINIMUM),
                 "use cuda-vmm on this GPU");
    if (gpu_page % unit != 0) {
      fail(ErrorCode::no_device, "cuda-vmm cannot use this GPU's pages of ", readable_bytes(unit));
    }
    for (const std::size_t bytes : part_bytes_) {
      CUmemGenericAllocationHandle handle = 0;
      check_driver(BATON_DRIVER(cuMemCreate)(&handle, bytes, &properties, 0),
                   concat("allocate ", readable_bytes(bytes), " on the GPU"));
      const Allocation made{handle};
      map_next_part(made);
      int fd = -1;
      check_driver(BATON_DRIVER(cuMemExportToShareableHandle)(&fd, made.handle, as_descriptor, 0),
                   "export the pool");
      fcntl(exports_.emplace_back(fd).get(), F_SETFD, FD_CLOEXEC);
    }
    allow(0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }

  void open(std::span<const Descriptor> exports) {
    if (exports.size() != part_bytes_.size()) {
      fail(ErrorCode::incompatible, "the owner did not send its pool");
    }
    for (const Descriptor& part : exports) {
      CUmemGenericAllocationHandle handle = 0;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the call takes the descriptor as a pointer
      void* const fd = reinterpret_cast<void*>(static_cast<std::intptr_t>(part.get()));
      check_driver(BATON_DRIVER(cuMemImportFromShareableHandle)(&handle, fd, as_descriptor),
                   "open the owner's pool");
      map_next_part(Allocation{handle});
    }
    allow(0, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
  }

  [[nodiscard]] std::byte* memory() const override {
    return reinterpret_cast<std::byte*>(start_);  // NOLINT(performance-no-int-to-ptr)
  }
  void forbid_writes_from(std::size_t offset) override {
    const Gpu::Scope scope{gpu_};
    allow(offset, CU_MEM_ACCESS_FLAGS_PROT_READ);
  }
  [[nodiscard]] std::span<const Descriptor> exports() const override { return exports_; }

 private:
  [[nodiscard]] CUmemLocation location() const {
    return {CU_MEM_LOCATION_TYPE_DEVICE, gpu_.ordinal()};
  }

  void map_next_part(const Allocation& allocation) {
    const std::size_t offset = parts_mapped_ == 0 ? 0 : part_bytes_.front();
    check_driver(BATON_DRIVER(cuMemMap)(start_ + offset, part_bytes_[parts_mapped_], 0,
                                        allocation.handle, 0),
                 "map the pool");
    ++parts_mapped_;
  }

  void allow(std::size_t offset, CUmemAccess_flags flags) const {
    const CUmemAccessDesc access{location(), flags};
    check_driver(BATON_DRIVER(cuMemSetAccess)(start_ + offset, bytes_ - offset, &access, 1),
                 "set the access to the pool");
  }

  Gpu gpu_;
  // Looked up in advance, as the lookup can throw and the destructor must not.
  decltype(&cuMemUnmap) unmap_ = BATON_DRIVER(cuMemUnmap);
  decltype(&cuMemAddressFree) free_addresses_ = BATON_DRIVER(cuMemAddressFree);
  std::size_t bytes_;
  std::vector<std::size_t> part_bytes_;
  std::size_t parts_mapped_ = 0;
  CUdeviceptr start_ = 0;
  std::vector<Descriptor> exports_;
};

}  // namespace

std::shared_ptr<GpuPool> create_vmm_pool(const Geometry& sizes, const Gpu& gpu) {
  auto pool = std::make_shared<VmmPool>(sizes, gpu);
  pool->create();
  return pool;
}

std::shared_ptr<GpuPool> open_vmm_pool(const Geometry& sizes, const Gpu& gpu,
                                       std::span<const Descriptor> exports) {
  auto pool = std::make_shared<VmmPool>(sizes, gpu);
  pool->open(exports);
  return pool;
}

}  // namespace baton::detail

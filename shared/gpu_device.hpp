#pragma once

#include "shared/backend.hpp"
#include "shared/cuda_support.hpp"

namespace baton::detail {

/// All of a Device on a GPU but its events. Construct it with that GPU current.
class GpuDevice : public Device {
 public:
  GpuDevice(const Gpu& gpu, std::shared_ptr<void> pool);

  [[nodiscard]] Traits traits() const override;
  [[nodiscard]] std::byte* pool() const override { return static_cast<std::byte*>(pool_.get()); }
  void write(std::size_t offset, const void* source, std::size_t bytes) override;
  bool idle(Stream stream) override;
  void check_health() override { static_cast<void>(idle(own_stream())); }
  std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                    Stream stream) override;
  void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
               Streams streams) override;

 protected:
  [[nodiscard]] Stream own_stream() const { return own_stream_.get(); }
  /// Makes `waiter` wait for the work now on `streams`.
  void join(Stream waiter, Streams streams);

  const Gpu gpu_;  // NOLINT(*-non-private-member-variables-in-classes)

 private:
  bool mps_;
  std::shared_ptr<void> pool_;
  OwnedStream own_stream_;
  OwnedEvent joint_;
  CudaOwner<cudaMemPool_t, cudaMemPoolDestroy> scratch_;
};

/// One launch that copies between slots and dense rows.
cudaError_t copy_rows(std::byte* rows, const SlotTable& slots, std::size_t row_bytes, bool to_slots,
                      Stream stream);

}  // namespace baton::detail

#pragma once

#include <optional>

#include "shared/backend.hpp"
#include "shared/cuda_support.hpp"

namespace baton::detail {

/// A channel's pool, as one GPU of this process reaches it.
class GpuPool {
 public:
  virtual ~GpuPool() = default;

  [[nodiscard]] virtual std::byte* memory() const = 0;
  /// As in Device.
  virtual void forbid_writes_from(std::size_t /*offset*/) {}
  [[nodiscard]] virtual std::span<const Descriptor> exports() const { return {}; }
};

/// Where a device works, and on what.
struct GpuSite {
  Gpu gpu;
  std::shared_ptr<GpuPool> pool;
  /// Set to work on a copy: the GPU through which `pool` is open.
  std::optional<int> copy_from = {};
};

/// All of a Device on a GPU but its events. Construct it with that GPU current.
class GpuDevice : public Device {
 public:
  GpuDevice(const GpuSite& site, const Geometry& sizes);

  [[nodiscard]] Traits traits() const override;
  [[nodiscard]] std::byte* pool() const override {
    return copy_ ? static_cast<std::byte*>(copy_.get()) : site_.pool->memory();
  }
  void write(std::size_t offset, const void* source, std::size_t bytes) override;
  void forbid_writes_from(std::size_t offset) override { site_.pool->forbid_writes_from(offset); }
  [[nodiscard]] std::span<const Descriptor> exports() const override {
    return site_.pool->exports();
  }
  bool idle(Stream stream) override;
  void check_health() override { static_cast<void>(idle(own_stream_.get())); }
  std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                    Stream stream) override;
  void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
               Streams streams) override;
  void fetch(std::span<const Extent> extents) final;
  void write_back(std::span<const Extent> extents, Streams streams) final;

 protected:
  /// A CUDA event that is recorded with each of a fence's records.
  struct Trail {
    OwnedEvent event;
    /// The stream of the last record, by its id, as handles are reused; 0 for the joining stream.
    unsigned long long last_stream = 0;
  };

  [[nodiscard]] const Gpu& gpu() const { return site_.gpu; }
  /// A stream whose next work follows that on `streams`, and with `extend` the trail's last record.
  /// The caller must record the trail's event on it.
  Stream follow(Trail& trail, Streams streams, bool extend);

 private:
  /// Makes `waiter` wait for the work now on `streams`.
  void join(Stream waiter, Streams streams);

  GpuSite site_;
  bool mps_;
  DeviceMemory copy_;
  OwnedStream own_stream_ = make_stream();
  OwnedStream joiner_ = make_stream();
  OwnedEvent joint_ = make_event(cudaEventDisableTiming);
  CudaOwner<cudaMemPool_t, cudaMemPoolDestroy> scratch_;
};

/// One launch that copies between slots and dense rows.
cudaError_t copy_rows(std::byte* rows, const SlotTable& slots, std::size_t row_bytes, bool to_slots,
                      Stream stream);

}  // namespace baton::detail

#pragma once

#include <optional>

#include "shared/backend/backend.hpp"
#include "shared/backend/cuda/gpu.hpp"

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

/// The GPU on which a device works, and the pool that it works on.
struct GpuSite {
  Gpu gpu;
  std::shared_ptr<GpuPool> pool;
  int home = -1;  ///< The GPU on which chunks are created, if this process can see it.
  /// If set, the device works on a private copy, and `pool` is open on this other GPU.
  std::optional<int> copy_from = {};
};

/// The part of Device that all GPU back ends share: everything but events. Construct it with its
/// GPU current.
class GpuDevice : public Device {
 public:
  GpuDevice(const GpuSite& site, const Geometry& sizes);

  [[nodiscard]] Traits traits() const override;
  [[nodiscard]] std::byte* pool() const override {
    return copy_ ? static_cast<std::byte*>(copy_.get()) : site_.pool->memory();
  }
  [[nodiscard]] std::byte* shared_pool() const override { return site_.pool->memory(); }
  Descriptor create_chunk(std::size_t bytes) override;
  MappedChunk map_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) override;
  void write(std::size_t offset, const void* source, std::size_t bytes) override;
  void forbid_writes_from(std::size_t offset) override { site_.pool->forbid_writes_from(offset); }
  [[nodiscard]] std::span<const Descriptor> exports() const override {
    return site_.pool->exports();
  }
  [[nodiscard]] Capture capture(Stream stream) const override;
  void wait_for_all_work() const override { gpu().wait_for_all_work(); }
  bool idle(Stream stream) override;
  void check_health() override { static_cast<void>(idle(own_stream_.get())); }
  std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                    Stream stream) override;
  void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
               Streams streams) override;
  void fetch(std::span<const Extent> extents) final;
  void write_back(std::span<const Extent> extents, Streams streams) final;

 protected:
  /// Unlike its handle, a stream's id is never reused.
  using StreamId = unsigned long long;
  static constexpr StreamId several_streams = ~StreamId{0};

  [[nodiscard]] static StreamId identify(Streams streams);
  [[nodiscard]] const Gpu& gpu() const { return site_.gpu; }
  /// Makes a stream of our own wait for the work now on `streams`, and returns it. That way the
  /// caller's streams never wait for each other.
  Stream join(Streams streams);

 private:
  void make_wait(Stream waiter, Streams streams);

  GpuSite site_;
  std::uint32_t gpu_tag_;
  bool mps_;
  bool memory_is_on_host_;
  DeviceMemory copy_;
  OwnedStream own_stream_ = make_stream();
  OwnedStream joiner_ = make_stream();
  OwnedEvent joint_ = make_event(cudaEventDisableTiming);
  OwnedMemoryPool scratch_;
};

/// One launch that does the work of `Device::gather`, or with `to_slots` of `Device::scatter`.
cudaError_t copy_rows(std::byte* rows, const SlotTable& slots, std::size_t row_bytes, bool to_slots,
                      Stream stream);

}  // namespace baton::detail

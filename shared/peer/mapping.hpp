#pragma once

#include <baton/lease.hpp>
#include <optional>

#include "shared/memory/imports.hpp"
#include "shared/os/driver_lock.hpp"
#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// One peer's mapping of the pool, and the device on which it works. Destroying it unmaps the pool.
class Mapping {
 public:
  /// Makes read-only what a peer in this role may not write, and describes itself in the peer's
  /// record.
  Mapping(const Segment& segment, std::unique_ptr<Device> device, std::shared_ptr<Depot> depot,
          PeerIndex index, Role role);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] Imports& imports() const { return imports_; }
  /// The GPU's ordinal, or -1 on the host. It starts CUDA if the device has put that off.
  [[nodiscard]] int gpu() const {
    return started_.load(std::memory_order_acquire) ? traits_.ordinal : device_->traits().ordinal;
  }
  /// Until CUDA has started, they are those of the host.
  [[nodiscard]] const Device::Traits& traits() const {
    static const Device::Traits before_start;
    return started_.load(std::memory_order_acquire) ? traits_ : before_start;
  }
  /// Where a slot lies in the pool.
  [[nodiscard]] std::byte* address_of(std::uint32_t slot) const {
    return pool_ + slot * layout_.geometry.slot_stride;
  }
  /// The same in the pool that other peers see, which differs if this one works on a copy.
  [[nodiscard]] std::byte* shared_address_of(std::uint32_t slot) const {
    return shared_pool_ + slot * layout_.geometry.slot_stride;
  }
  /// Looks a constant up. The result holds on to `holder`, which must keep this mapping alive.
  [[nodiscard]] std::optional<Constant> find_constant(
      std::string_view name, const std::shared_ptr<const void>& holder) const;

 private:
  /// Fills in the peer's record, once its device has started.
  void describe_in(PeerRecord& record, bool is_owner);

  const Layout& layout_;
  std::optional<DriverLock> driver_lock_;
  std::unique_ptr<Device> device_;
  Device::Traits traits_;
  std::atomic<bool> started_{false};
  std::byte* pool_;
  std::byte* shared_pool_;
  mutable Imports imports_;
};

}  // namespace baton::detail

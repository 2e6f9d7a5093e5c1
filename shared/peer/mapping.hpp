#pragma once

#include <baton/lease.hpp>
#include <optional>

#include "shared/backend/backend.hpp"
#include "shared/os/driver_lock.hpp"
#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// One peer's mapping of the pool, and the device on which it works. Destroying it unmaps the pool.
class Mapping {
 public:
  /// Makes read-only what a peer in this role may not write, and describes itself in the peer's
  /// record.
  Mapping(const Layout& layout, std::unique_ptr<Device> device, std::uint8_t index, Role role);

  [[nodiscard]] Device& device() const { return *device_; }
  /// The GPU's ordinal, or -1 on the host.
  [[nodiscard]] int gpu() const { return traits_.ordinal; }
  [[nodiscard]] const Device::Traits& traits() const { return traits_; }
  [[nodiscard]] std::byte* address_of(std::uint32_t slot) const {
    return pool_ + slot * layout_.geometry.slot_stride;
  }
  /// The ranges of the pool that these slots cover, with neighbours joined.
  [[nodiscard]] std::vector<Device::Extent> extents_of(Slots slots) const;
  /// Looks a constant up. The result holds on to `holder`, which must keep this mapping alive.
  [[nodiscard]] std::optional<Constant> find_constant(
      std::string_view name, const std::shared_ptr<const void>& holder) const;

 private:
  const Layout& layout_;
  std::optional<DriverLock> driver_lock_;
  std::unique_ptr<Device> device_;
  Device::Traits traits_;
  std::byte* pool_;
};

}  // namespace baton::detail

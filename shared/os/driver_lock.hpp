// Detects when a dead process's kernels can no longer be running.
//
// A killed process's kernels run until the driver's descriptors are closed, and any child that it
// forked after CUDA started has those descriptors too. A lock on an open file description is shared
// in the same way, even with children that were forked before it was taken. So the lock comes free
// only when the last of those processes has closed them.
#pragma once

#include <baton/support/descriptor.hpp>
#include <cstdint>
#include <vector>

namespace baton::detail {

/// CUDA opens this as it starts. NVML does not, so a parent without CUDA passes on no descriptor.
inline constexpr const char* driver_device = "/dev/nvidia-uvm";

/// Locks a byte of its own choosing through each of this process's descriptors of the device.
class DriverLock {
 public:
  explicit DriverLock(const char* device = driver_device);
  DriverLock(const DriverLock&) = delete;
  DriverLock& operator=(const DriverLock&) = delete;
  ~DriverLock();

  /// The locked byte, or 0 if the process does not have the device open.
  [[nodiscard]] std::uint64_t byte() const { return locked_.empty() ? 0 : byte_; }

 private:
  std::uint64_t byte_;
  std::vector<Descriptor> locked_;
};

/// A descriptor through which to test such locks; empty if the device cannot be opened.
Descriptor open_driver_device(const char* device = driver_device);
bool is_driver_locked(const Descriptor& device, std::uint64_t byte);

}  // namespace baton::detail

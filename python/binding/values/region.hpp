#pragma once

#include <baton/packing.hpp>
#include <baton/stash.hpp>

#include "python/binding/leases.hpp"

namespace baton::python {

/// Bytes of a slot, a stash or shared weights, which a value is packed into or read from. It keeps
/// a slot's lease object alive. Unlike a view it does not hold the slot, so it throws once the
/// lease ends.
class Region {
 public:
  Region(std::shared_ptr<Handle> lease, const std::byte* data, std::size_t bytes, int device);
  /// Memory that `owner` keeps mapped, until all work on it has finished.
  Region(std::shared_ptr<const void> owner, Location location, std::size_t bytes);
  /// Allocates a Stash of this size.
  Region(std::size_t bytes, int device);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] int device() const { return location_.device; }
  /// Throws if that range lies outside it, or if its lease has ended.
  [[nodiscard]] Location at(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] Region part(std::size_t offset, std::size_t bytes) const;
  [[nodiscard]] Tensor view(std::size_t offset, const TensorInfo& info) const;

  /// Whether the copies into a stash have finished. A slot's have, by the time that it is leased.
  [[nodiscard]] bool is_ready() const;
  void wait_until_ready() const;
  /// Whether the copies out of it have finished too.
  [[nodiscard]] bool is_idle() const;
  void wait_until_idle() const;
  /// Call one of these after queueing work on its memory.
  void add_reader(Stream stream) const;
  void add_writer(Stream stream) const;

 private:
  struct OwnStash : Stash {
    using Stash::Stash;
    bool is_being_written = false;
  };

  std::shared_ptr<Handle> lease_;
  std::shared_ptr<OwnStash> stash_;
  std::shared_ptr<const void> owner_;
  Location location_;
  std::size_t bytes_;
};

using StreamHandle = std::optional<std::intptr_t>;

/// Copies some of a region to an address on `device`. With a stream, on one GPU, it does not wait.
void copy_out(const Region& self, std::size_t offset, std::size_t bytes, std::uintptr_t address,
              int device, StreamHandle stream);
nb::bytes read_bytes(const Region& self);
void write_bytes(const Region& self, const nb::bytes& bytes);

/// Releases the GIL for a copy that takes long or waits for a GPU. For any other, that would cost
/// more than the copy.
std::optional<Unlocked> unlock_for_copy(std::size_t bytes, bool waits_for_gpu);

inline std::span<const std::byte> to_span(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

// NOLINTBEGIN(performance-no-int-to-ptr)
inline Stream to_stream(std::intptr_t handle) { return reinterpret_cast<Stream>(handle); }
inline std::byte* to_pointer(std::uintptr_t address) {
  return reinterpret_cast<std::byte*>(address);
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace baton::python

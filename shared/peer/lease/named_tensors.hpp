// A slot's named tensors all at once, for slots that have thousands.
#pragma once

#include <baton/slot_view.hpp>

namespace baton::detail {

/// The descriptions of some tensors, encoded once to be written to any number of slots.
class Descriptions {
 public:
  Descriptions() = default;
  /// The names must differ.
  explicit Descriptions(std::span<const NamedTensor> tensors);

  /// Replaces the descriptions of a slot, which must have room for the tensors.
  void write_to(const SlotAddress& address) const;

 private:
  std::vector<std::byte> bytes_;
  std::size_t end_ = 0;  ///< Of the last tensor.
};

/// The encoded descriptions of a slot. Slots that name the same tensors in the same order have the
/// same bytes.
std::span<const std::byte> descriptions_of(const SlotAddress& address);

}  // namespace baton::detail

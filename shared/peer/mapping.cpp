#include "shared/peer/mapping.hpp"

namespace baton::detail {

Mapping::Mapping(const Layout& layout, std::unique_ptr<Device> device, std::uint8_t index,
                 Role role)
    : layout_{layout},
      device_{std::move(device)},
      traits_{device_->traits()},
      pool_{device_->pool()} {
  const std::size_t writable = role == Role::subscriber ? 0 : layout.geometry.constants_offset;
  if (writable < layout.geometry.pool_bytes) {
    device_->forbid_writes_from(writable);
  }
  PeerRecord& record = layout.peers[index];
  if (index != owner_index && gpu() >= 0) {
    record.driver_lock.store(driver_lock_.emplace().byte());
  }
  record.pool_address.store(reinterpret_cast<std::uintptr_t>(pool_));
  record.gpu_tag.store(traits_.gpu_tag);
  record.mps.store(traits_.mps ? 1 : 0);
}

std::vector<Device::Extent> Mapping::extents_of(Slots slots) const {
  const std::size_t stride = layout_.geometry.slot_stride;
  std::vector<Device::Extent> extents;
  for (const std::uint32_t slot : slots) {
    if (extents.empty() || extents.back().offset + extents.back().bytes != slot * stride) {
      extents.push_back({slot * stride, 0});
    }
    extents.back().bytes += layout_.span_of(slot) * stride;
  }
  return extents;
}

std::optional<Constant> Mapping::find_constant(std::string_view name,
                                               const std::shared_ptr<const void>& holder) const {
  const std::size_t room = layout_.config().constant_bytes;
  for (const ConstantRecord& record : layout_.constants) {
    if (load_text(record.name) == name) {
      const std::size_t offset = std::min<std::size_t>(record.offset, room);
      return Constant{{holder, pool_ + layout_.geometry.constants_offset + offset},
                      record.tensor.load(room - offset)};
    }
  }
  return std::nullopt;
}

}  // namespace baton::detail

#include "shared/peer/mapping.hpp"

namespace baton::detail {

Mapping::Mapping(const Segment& segment, std::unique_ptr<Device> device,
                 std::shared_ptr<Depot> depot, PeerIndex index, Role role)
    : layout_{segment.layout()},
      device_{std::move(device)},
      pool_{device_->pool()},
      shared_pool_{device_->shared_pool()},
      imports_{segment, index, *device_, std::move(depot), role != Role::subscriber} {
  const std::size_t writable = role == Role::subscriber ? 0 : layout_.geometry.constants_offset;
  if (writable < layout_.geometry.pool_bytes) {
    device_->forbid_writes_from(writable);
  }
  device_->when_started([this, index] { describe_in(layout_.peers[index], index == owner_index); });
}

void Mapping::describe_in(PeerRecord& record, bool is_owner) {
  traits_ = device_->traits();
  if (!is_owner && traits_.ordinal >= 0) {
    record.driver_lock.store(driver_lock_.emplace().byte());
  }
  record.pool_address.store(reinterpret_cast<std::uintptr_t>(pool_));
  record.gpu_tag.store(traits_.gpu_tag);
  record.mps.store(traits_.mps ? 1 : 0);
  started_.store(true, std::memory_order_release);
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

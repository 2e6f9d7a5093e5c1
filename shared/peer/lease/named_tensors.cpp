// A slot's named tensors. Their descriptions lie end to end in the slot's description bytes, each
// as an Entry, the shape and strides, and the name. A large item uses the bytes of all its slots.
#include "shared/peer/lease/named_tensors.hpp"

#include <baton/support/fail.hpp>
#include <cstring>

#include "shared/peer/peer.hpp"

namespace baton {

namespace {

using detail::fail;

struct Entry {
  std::uint64_t offset;
  std::uint32_t name_length;
  std::uint8_t dtype;
  std::uint8_t rank;

  [[nodiscard]] std::size_t extent_bytes() const { return 2 * sizeof(std::int64_t) * rank; }
  [[nodiscard]] std::size_t size() const { return sizeof(Entry) + extent_bytes() + name_length; }
};

std::span<std::byte> room_of(const detail::SlotAddress& address) {
  const auto room = address.peer->memory().find(address.slot, detail::Part::descriptions);
  return {room.data, room.bytes};
}

/// Where the last named tensor ends.
std::size_t named_bytes(const detail::SlotRecord& record) {
  return record.description_size == 0 ? 0 : record.tensors_end;
}

/// Calls `visit(entry, extents, name)` for each tensor, until it returns true.
template <class Visit>
bool find_entry(const detail::SlotAddress& address, Visit visit) {
  std::span<const std::byte> rest = detail::descriptions_of(address);
  for (Entry entry{}; rest.size() >= sizeof(entry); rest = rest.subspan(entry.size())) {
    std::memcpy(&entry, rest.data(), sizeof(entry));
    if (entry.rank > limits::rank || entry.size() > rest.size()) {
      fail(ErrorCode::incompatible, "a tensor description in the segment is damaged");
    }
    const std::byte* extents = rest.data() + sizeof(entry);
    if (visit(entry, extents,
              std::string_view{reinterpret_cast<const char*>(extents + entry.extent_bytes()),
                               entry.name_length})) {
      return true;
    }
  }
  return false;
}

NamedTensor decode(const Entry& entry, const std::byte* extents, std::string_view name,
                   std::size_t capacity) {
  detail::TensorRecord record{1, entry.dtype, entry.rank, {}};
  std::memcpy(record.extents.data(), extents, entry.extent_bytes());
  const std::size_t offset = std::min<std::size_t>(entry.offset, capacity);
  return {std::string{name}, record.load(capacity - offset), offset};
}

Entry entry_for(std::string_view name, const TensorInfo& tensor, std::size_t offset) {
  return {offset, static_cast<std::uint32_t>(name.size()),
          static_cast<std::uint8_t>(tensor.dtype()),
          static_cast<std::uint8_t>(tensor.shape().size())};
}

/// Writes `entry.size()` bytes. The padding is zeroed, so that descriptions compare as bytes.
void encode(const Entry& entry, const TensorInfo& tensor, std::string_view name, std::byte* room) {
  constexpr std::size_t fields = offsetof(Entry, rank) + sizeof(entry.rank);
  detail::TensorRecord packed{};
  packed.store(tensor);
  std::memset(room, 0, sizeof(entry));
  std::memcpy(room, &entry, fields);
  std::memcpy(room + sizeof(entry), packed.extents.data(), entry.extent_bytes());
  name.copy(reinterpret_cast<char*>(room + sizeof(entry) + entry.extent_bytes()), name.size());
}

}  // namespace

detail::Descriptions::Descriptions(std::span<const NamedTensor> tensors) {
  for (const auto& [name, tensor, offset] : tensors) {
    const Entry entry = entry_for(name, tensor, offset);
    bytes_.resize(bytes_.size() + entry.size());
    encode(entry, tensor, name, &bytes_[bytes_.size() - entry.size()]);
    end_ = std::max(end_, offset + tensor.bytes());
  }
}

void detail::Descriptions::write_to(const SlotAddress& address) const {
  address.peer->memory().write_note(
      address.slot, Part::descriptions, bytes_.size(),
      [this](std::span<std::byte> room) { std::ranges::copy(bytes_, room.begin()); });
  SlotRecord& record = address.peer->layout().records[address.slot];
  record.tensors_end = end_;
  record.description_size = static_cast<std::uint32_t>(bytes_.size());
}

std::span<const std::byte> detail::descriptions_of(const SlotAddress& address) {
  const std::span<const std::byte> room = room_of(address);
  return room.first(std::min<std::size_t>(
      room.size(), address.peer->layout().records[address.slot].description_size));
}

std::vector<NamedTensor> ReadView::tensors() const {
  std::vector<NamedTensor> all;
  find_entry(address(), [&](const Entry& entry, const std::byte* extents, std::string_view name) {
    all.push_back(decode(entry, extents, name, capacity()));
    return false;
  });
  return all;
}

NamedTensor ReadView::tensor(std::string_view name) const {
  NamedTensor found;
  const auto matches = [&](const Entry& entry, const std::byte* extents, std::string_view own) {
    if (own == name) {
      found = decode(entry, extents, own, capacity());
    }
    return own == name;
  };
  if (!find_entry(address(), matches)) {
    fail(ErrorCode::invalid_argument, "job ", tag(), " has no tensor named \"", name, '"');
  }
  return found;
}

void* SlotView::add_tensor(std::string_view name, const TensorInfo& tensor) const {
  std::byte* const start = memory();
  const detail::SlotRecord& record = address().peer->layout().records[address().slot];
  const std::size_t used = std::max(std::min(named_bytes(record), capacity()),
                                    record.tensor.described != 0 ? ReadView::tensor().bytes() : 0);
  const std::size_t offset =
      tensor.bytes() == 0 ? 0 : detail::round_up(used, limits::slot_alignment);
  name_tensor(name, tensor, offset);
  return start + offset;
}

void SlotView::name_tensor(std::string_view name, const TensorInfo& tensor,
                           std::size_t offset) const {
  detail::SlotRecord& record = address().peer->layout().records[address().slot];
  if (find_entry(address(), [&](auto&, auto*, std::string_view own) { return own == name; })) {
    fail(ErrorCode::invalid_argument, "the slot already has a tensor named \"", name, '"');
  }
  if (offset > capacity() || tensor.bytes() > capacity() - offset) {
    fail(ErrorCode::invalid_argument, "with tensor \"", name, "\" the slot needs ",
         offset + tensor.bytes(), " bytes, and has ", capacity(),
         "; acquire that many bytes, or raise slot_bytes");
  }
  const Entry entry = entry_for(name, tensor, offset);
  std::span<std::byte> room = room_of(address());
  const std::size_t at = std::min<std::size_t>(record.description_size, room.size());
  if (entry.size() > room.size() - at) {
    address().peer->memory().write_note(
        address().slot, detail::Part::descriptions, 2 * at + entry.size(),
        [&](std::span<std::byte> larger) { std::ranges::copy(room.first(at), larger.begin()); });
    room = room_of(address());
  }
  encode(entry, tensor, name, &room[at]);
  record.tensors_end = std::max(named_bytes(record), offset + tensor.bytes());
  record.description_size = static_cast<std::uint32_t>(at + entry.size());
}

void SlotView::clear_tensors() const {
  address().peer->layout().records[address().slot].description_size = 0;
}

}  // namespace baton

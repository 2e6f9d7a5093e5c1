#include "producer/founding.hpp"

#include <algorithm>

#include "shared/fail.hpp"
#include "shared/step.hpp"

namespace baton::detail {

namespace {

std::size_t padded_bytes(const ConstantSource& constant) {
  return round_up(constant.tensor.bytes(), slot_alignment);
}

std::size_t checked_bytes(const std::vector<ConstantSource>& constants) {
  std::size_t bytes = 0;
  for (const ConstantSource& constant :
       std::span{constants}.first(std::min(constants.size(), limits::constants))) {
    require_valid_name(constant.name);
    if (std::ranges::count(constants, constant.name, &ConstantSource::name) > 1) {
      fail(ErrorCode::invalid_argument, "two constants are named \"", constant.name, '"');
    }
    if (constant.data == nullptr && constant.tensor.bytes() != 0) {
      fail(ErrorCode::invalid_argument, "constant \"", constant.name, "\" has no data");
    }
    bytes += std::min(padded_bytes(constant), limits::pool_bytes + 1);
  }
  return bytes;
}

void write_constants(const std::vector<ConstantSource>& constants, const Layout& layout,
                     Device& device) {
  const std::size_t start = layout.geometry.slots * layout.geometry.slot_stride;
  std::size_t offset = 0;
  auto record = layout.constants.begin();
  for (const ConstantSource& constant : constants) {
    store_text(record->name, constant.name);
    record->offset = offset;
    record->tensor.store(constant.tensor);
    if (constant.tensor.bytes() != 0) {
      device.write(start + offset, constant.data, constant.tensor.bytes());
    }
    offset += padded_bytes(constant);
    ++record;
  }
}

}  // namespace

std::shared_ptr<Seat> found_channel(std::string_view name, const ChannelOptions& options) {
  require_valid_name(name);
  const Geometry geometry{options.slots, options.slot_bytes, options.max_consumers + 1,
                          options.constants.size(), checked_bytes(options.constants)};
  // Before allocating: a refusal is then quick, and a dead owner's memory is free again.
  clear_name(name);
  step("found.segment");
  auto segment = Segment::create(name, geometry, options.backend, options.dispatch);
  auto device = create_device(*segment, options.device);
  write_constants(options.constants, segment->layout(), *device);
  SeatRecord& record = segment->layout().seats[owner_seat];
  record.process = this_process();
  record.state.store(SeatState::serving);
  return make_process_bound<Seat>(std::move(segment), std::move(device), owner_seat,
                                  options.notify_systemd);
}

NameClaim::NameClaim(const Segment& segment) : lock_{[&] { return segment.file().reopen(); }} {
  try_lock(lock_.get(), LockByte::owner);
  step("name.link");
  while (!segment.file().link()) {
    clear_name(segment.name());
  }
}

}  // namespace baton::detail

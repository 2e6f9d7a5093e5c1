#include "producer/owner/create_channel.hpp"

#include <algorithm>
#include <baton/device.hpp>
#include <baton/support/fail.hpp>
#include <filesystem>

#include "shared/os/host_memory.hpp"
#include "shared/os/socket_file.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

std::size_t padded_bytes(const ConstantSource& constant) {
  return round_up(constant.tensor.bytes(), limits::slot_alignment);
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

Backend backend_of(const ChannelOptions& options) {
  return options.backend == Backend::automatic
             ? usual_gpu_backend(!options.socket.empty(), options.broadcast,
                                 options.slot_bytes != 0)
             : options.backend;
}

ChannelConfig config_of(const ChannelOptions& options, bool owner_produces) {
  constexpr std::size_t usual_clients = 64;
  return {.backend = static_cast<std::uint64_t>(backend_of(options)),
          .dispatch = static_cast<std::uint64_t>(options.dispatch),
          .slots = options.slots,
          .slot_bytes = options.slot_bytes,
          .max_bytes = {options.max_bytes,
                        backend_of(options) == Backend::host ? 0 : options.max_bytes},
          .stages = options.stages,
          .max_peers = options.max_peers,
          .max_producers = options.max_producers != 0 ? options.max_producers
                                                      : (owner_produces ? 1 : usual_clients),
          .expected_producers = options.expected_producers,
          .slots_per_producer = options.slots_per_producer,
          .max_queued = options.max_queued,
          .user_bytes = options.user_bytes,
          .description_bytes = options.description_bytes,
          .constants = options.constants.size(),
          .constant_bytes = checked_bytes(options.constants),
          .job_deadline_ns = options.job_deadline.count(),
          .job_expiry_ns = options.job_expiry.count(),
          .results = options.results && !options.broadcast,
          .ordered = options.ordered,
          .broadcast = options.broadcast,
          .retain = options.retain,
          .drop_oldest = options.when_full == WhenFull::drop_oldest,
          .has_clients = !owner_produces || options.max_producers > 1};
}

std::string socket_of(std::string_view name, const ChannelOptions& options) {
  if (options.backend == Backend::cuda_ipc && !(options.socket + options.socket_group).empty()) {
    fail(ErrorCode::invalid_argument,
         "cuda-ipc cannot be shared through a socket; choose the cuda-vmm back end");
  }
  if (!options.socket.empty()) {
    require_valid_socket(options.socket);
    return std::filesystem::absolute(options.socket);
  }
  if (!options.socket_group.empty()) {
    fail(ErrorCode::invalid_argument, "a group's members attach through a socket; name one");
  }
  return backend_of(options) == Backend::cuda_vmm ? default_socket_path(name) : "";
}

/// Without `max_bytes`, a channel may use a quarter of each kind of memory.
void set_default_budgets(Geometry& geometry, std::size_t gpu_bytes) {
  constexpr std::size_t share = 4;
  auto& [main, host] = geometry.config.max_bytes;
  if (main == 0) {
    const bool on_gpu = geometry.is_on_gpu(Side::main);
    const std::size_t host_share = total_host_memory() / share;
    // Any item that would fill the whole pool is allowed too.
    main = std::max(on_gpu ? gpu_bytes / share : host_share, geometry.pool_bytes);
    host = on_gpu ? host_share : 0;
  }
}

void write_constants(const std::vector<ConstantSource>& constants, const Layout& layout,
                     Device& device) {
  const std::size_t start = layout.geometry.constants_offset;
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

std::shared_ptr<Peer> create_channel(std::string_view name, const ChannelOptions& options,
                                     bool owner_produces, std::shared_ptr<Depot> depot) {
  require_valid_name(name);
  Geometry geometry{config_of(options, owner_produces)};
  const std::string socket = socket_of(name, options);
  // Check the name before allocating: a refusal is then quick, and a dead owner's memory is freed
  // before it is needed.
  require_free_name(name);
  const GpuIdentity gpu =
      geometry.is_on_gpu(Side::main) ? identify_gpu(options.device) : GpuIdentity{};
  set_default_budgets(geometry, gpu.memory_bytes);
  step("create.segment");
  auto segment = Segment::create(name, geometry);
  store_text(segment->header().info.socket, socket);
  segment->header().info.gpu = gpu.uuid;
  segment->header().results_need_room.store(options.leave_room_for_results ? 1 : 0);
  auto device = create_device(*segment, options.device, owner_produces && options.start_cuda);
  write_constants(options.constants, segment->layout(), *device);
  PeerRecord& record = segment->layout().peers[owner_index];
  record.process = this_process();
  record.state.store(PeerPhase::admitted);
  return make_process_bound<Peer>(std::move(segment), std::move(device), std::move(depot),
                                  owner_index, Role::producer, options.notify_systemd);
}

NameClaim::NameClaim(const Segment& segment) : lock_{[&] { return segment.file().reopen(); }} {
  try_lock(lock_.get(), LockByte::owner);
  step("name.link");
  while (!segment.file().link()) {
    require_free_name(segment.name());
  }
}

}  // namespace baton::detail

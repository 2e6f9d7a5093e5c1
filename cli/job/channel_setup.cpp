// The channels that `baton produce` and `baton serve` own.
#include "cli/job/channel_setup.hpp"

#include <spdlog/spdlog.h>

#include <baton/admin.hpp>
#include <baton/channel.hpp>
#include <baton/device.hpp>
#include <baton/support/align.hpp>
#include <baton/support/fail.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <charconv>
#include <thread>

#include "cli/weights/served_weights.hpp"

namespace baton::cli {

namespace {

using namespace vector_add;
using support::readable_bytes;

/// The number of slots for a fixed pool. Throws if they do not fit.
std::size_t fit_pool(const ProduceOptions& options, const Place& place, std::size_t slot_bytes,
                     std::size_t constant_bytes, std::size_t usual_slots) {
  const std::size_t stride = support::round_up(slot_bytes, limits::slot_alignment);
  const std::size_t free_bytes = available_memory(place.backend, place.device);
  const std::size_t slots = options.slots.value_or(
      std::max<std::size_t>(1, std::min(usual_slots, free_bytes / 2 / stride)));
  if (const std::size_t needed = slots * stride + constant_bytes; needed > free_bytes) {
    support::fail(ErrorCode::out_of_memory, "a pool of ", slots, " x ", readable_bytes(stride),
                  " needs ", readable_bytes(needed), " of memory, but only ",
                  readable_bytes(free_bytes), " is free ",
                  place.backend == Backend::host ? "in /dev/shm" : "on the GPU",
                  "; lower --slots or --elements, or free some");
  }
  return slots;
}

/// With `slot_bytes` of 0, the channel has no fixed pool.
ChannelOptions plan_slots(const ProduceOptions& options, const Place& place, std::size_t slot_bytes,
                          std::size_t constant_bytes, std::size_t usual_slots) {
  const std::size_t slots = slot_bytes == 0
                                ? options.slots.value_or(usual_slots)
                                : fit_pool(options, place, slot_bytes, constant_bytes, usual_slots);
  ChannelOptions channel{.slots = slots,
                         .slot_bytes = slot_bytes,
                         .backend = place.backend,
                         .device = place.device,
                         .dispatch = options.dispatch,
                         .stages = options.stages,
                         .broadcast = options.broadcast,
                         .max_producers = options.producers,
                         .expected_producers = options.producers,
                         .notify_systemd = true,
                         .socket = options.socket,
                         .socket_group = options.group,
                         .max_bytes = options.max_bytes};
  // Twice the need: a dead peer keeps its record for a moment, while its replacement needs one.
  channel.max_peers = std::clamp(2 * (options.consumers * options.stages + options.producers),
                                 channel.max_peers, limits::peers);
  if (options.deadline_seconds) {
    channel.job_deadline = duration_cast<Timeout>(Seconds{*options.deadline_seconds});
  }
  return channel;
}

constexpr std::size_t usual_slots = 256;
constexpr std::size_t usual_slots_for_files = 16;

/// A channel with the vector-add job's constant, and no fixed pool.
ChannelOptions plan_growing_channel(const ProduceOptions& options, const Place& place,
                                    Workload& workload) {
  ChannelOptions channel = plan_slots(options, place, 0, 0, usual_slots);
  workload.shape_channel(channel);
  channel.slot_bytes = 0;
  return channel;
}

Place place_for(const ProduceOptions& options, bool has_pool) {
  return choose_place(options.device, options.backend,
                      usual_gpu_backend(!options.socket.empty(), options.broadcast, has_pool));
}

Channel open_served_channel(const ServeOptions& options) {
  const ProduceOptions& job = options.job;
  const bool has_pool = options.slot_bytes || job.elements || job.backend == Backend::cuda_ipc;
  const Place place = place_for(job, has_pool);
  const auto context = StreamContext::open(place);
  const auto workload = options.slot_bytes ? nullptr
                                           : make_checked_workload(place.backend, *context,
                                                                   generated_job(options.job), {});
  ChannelOptions channel =
      options.slot_bytes
          ? plan_slots(options.job, place, *options.slot_bytes, 0, usual_slots)
          : (has_pool ? plan_channel : plan_growing_channel)(options.job, place, *workload);
  channel.max_producers = options.max_producers;
  channel.max_peers = limits::peers;
  channel.results = !options.no_results;
  channel.retain = options.retain;
  Channel owned{options.job.name, channel};
  log_opening(options.job.name, channel);
  return owned;
}

}  // namespace

Place choose_place(const std::string& device, std::optional<Backend> backend,
                   Backend usual_on_gpu) {
  if (backend && device != "auto" && (backend == Backend::host) != (device == "host")) {
    support::fail(ErrorCode::invalid_argument, "--backend ", to_string(*backend),
                  " cannot be on --device ", support::printable(device));
  }
  if (device == "host" || backend == Backend::host) {
    return {Backend::host};
  }
  const Backend on_gpu = backend.value_or(usual_on_gpu);
  if (device == "auto") {
    try {
      return {on_gpu, list_gpus().front().ordinal};
    } catch (const Error& error) {
      if (backend) {
        throw;
      }
      spdlog::warn("no GPU is used, so this runs on the CPU with the host back end: {}",
                   error.what());
      return {Backend::host};
    }
  }
  constexpr std::string_view prefix = "cuda:";
  if (device.starts_with(prefix)) {
    int ordinal = -1;
    const char* const end = device.data() + device.size();
    if (std::from_chars(device.data() + prefix.size(), end, ordinal).ptr == end && ordinal >= 0) {
      return {on_gpu, ordinal};
    }
  }
  support::fail(ErrorCode::invalid_argument, "--device takes auto, host or cuda:N, not \"", device,
                '"');
}

Place place_of(const ProduceOptions& options) {
  if (options.mixed_sizes && options.backend == Backend::cuda_ipc) {
    support::fail(ErrorCode::invalid_argument,
                  "--mixed-sizes has no fixed pool, which cuda-ipc needs; use --backend cuda-vmm");
  }
  return place_for(options, !options.mixed_sizes);
}

TensorInfo generated_job(const ProduceOptions& options) {
  return {options.dtype, {static_cast<std::int64_t>(options.elements.value_or(50'000))}};
}

ChannelOptions plan_channel(const ProduceOptions& options, const Place& place, Workload& workload) {
  if (options.mixed_sizes) {
    return plan_growing_channel(options, place, workload);
  }
  const std::size_t bytes = workload.job_tensor().bytes();
  // A job of files holds its own B; generated jobs share one.
  ChannelOptions channel =
      options.a ? plan_slots(options, place, 2 * bytes, 0,
                             std::min(usual_slots_for_files, workload.job_count().value_or(0)))
                : plan_slots(options, place, bytes, bytes,
                             std::min(usual_slots, options.jobs.value_or(usual_slots)));
  workload.shape_channel(channel);
  return channel;
}

void log_opening(const std::string& name, const ChannelOptions& channel) {
  spdlog::info("channel \"{}\" is open: {} slots of {}", name, channel.slots,
               channel.slot_bytes == 0 ? "any size" : readable_bytes(channel.slot_bytes));
}

int serve(const ServeOptions& options) {
  catch_stop_signals();
  require_valid_name(options.job.name);
  Channel channel = options.weights ? open_weights(options) : open_served_channel(options);
  while (stop_signal() == 0) {
    std::this_thread::sleep_for(stop_check_period);
  }
  if (const std::size_t cancelled = channel.close(); cancelled != 0 && !options.weights) {
    spdlog::warn("cancelled {} jobs that no consumer took", cancelled);
  }
  return 0;
}

}  // namespace baton::cli

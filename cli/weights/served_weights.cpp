#include "cli/weights/served_weights.hpp"

#include <spdlog/spdlog.h>

#include <baton/support/fail.hpp>
#include <baton/weights_publisher.hpp>

#include "cli/weights/checkpoint.hpp"

namespace baton::cli {

namespace {

/// Joins as any publisher does, and leaves the place to the next.
void publish(const Checkpoint& checkpoint, const ProduceOptions& given) {
  auto publisher = *WeightsPublisher::attach(given.name, given.socket);
  const WeightsTable table{checkpoint.tensors(), publisher.device()};
  const std::uint64_t version = *publisher.publish(table);
  spdlog::info("version {} has {} tensors in {}", version, checkpoint.tensors().size(),
               support::readable_bytes(table.bytes()));
}

}  // namespace

Channel open_weights(const ServeOptions& options) {
  const ProduceOptions& given = options.job;
  // Read first, so that no reader finds a channel for a damaged file.
  const auto checkpoint =
      options.checkpoint ? std::optional{Checkpoint{*options.checkpoint}} : std::nullopt;
  const auto place = choose_place(given.device, given.backend, Backend::cuda_vmm);
  ChannelOptions channel = weights_channel(
      {place.backend, place.device, given.slots.value_or(0), given.socket, given.group});
  channel.notify_systemd = true;
  if (given.max_bytes != 0) {
    channel.max_bytes = given.max_bytes;
  }
  Channel owned{given.name, channel};
  spdlog::info("channel \"{}\" is open for weights", given.name);
  if (checkpoint) {
    publish(*checkpoint, given);
  }
  return owned;
}

}  // namespace baton::cli

#include "cli/weights/served_weights.hpp"

#include <spdlog/spdlog.h>

#include <baton/weights_publisher.hpp>

namespace baton::cli {

Channel open_weights(const ServeOptions& options) {
  const ProduceOptions& given = options.job;
  const auto place = choose_place(given.device, given.backend, Backend::cuda_vmm);
  ChannelOptions channel = weights_channel(
      {place.backend, place.device, given.slots.value_or(0), given.socket, given.group});
  channel.notify_systemd = true;
  if (given.max_bytes != 0) {
    channel.max_bytes = given.max_bytes;
  }
  Channel owned{given.name, channel};
  spdlog::info("channel \"{}\" is open for weights", given.name);
  return owned;
}

}  // namespace baton::cli

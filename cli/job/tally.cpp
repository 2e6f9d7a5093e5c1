#include "cli/job/tally.hpp"

#include <baton/producer.hpp>
#include <filesystem>

namespace baton::cli {

namespace {

constexpr std::string_view suffix = ".tally";

std::string tally_socket(const std::string& socket) {
  return socket.empty() ? "" : std::filesystem::weakly_canonical(socket).string().append(suffix);
}

}  // namespace

std::string tally_name(const std::string& channel) {
  return channel.substr(0, limits::name_length - suffix.size()).append(suffix);
}

void send_tally(const std::string& channel, const std::string& socket, const Tally& tally) {
  auto producer =
      Producer::attach(tally_name(channel), {.socket = tally_socket(socket)}, Timeout{});
  if (auto slot =
          producer ? producer->acquire(nullptr, std::chrono::seconds{10}) : Status::closed) {
    *slot->data<Tally>() = tally;
    producer->submit(std::move(*slot));
  }
}

TallyCollector::TallyCollector(const std::string& channel, const std::string& socket,
                               const std::string& group)
    : channel_{tally_name(channel),
               {.slots = limits::peers,
                .slot_bytes = sizeof(Tally),
                .backend = Backend::host,
                .results = false,
                .max_producers = limits::peers,
                .max_peers = limits::peers,
                .drain_timeout = {},
                .socket = tally_socket(socket),
                .socket_group = group}},
      consumer_{tally_name(channel)} {}

std::optional<Tally> TallyCollector::receive(Timeout timeout) {
  auto job = consumer_.receive(nullptr, timeout);
  if (!job) {
    return std::nullopt;
  }
  const Tally tally = *job->data<Tally>();
  consumer_.complete(std::move(*job));
  return tally;
}

}  // namespace baton::cli

// Prints the status of channels in each of the output formats.
#pragma once

#include <baton/status.hpp>
#include <span>

namespace baton::cli {

struct Observation {
  ChannelStatus channel;
  double jobs_per_second = 0;
};

void print_status_text(std::span<const Observation> observations);
/// One object if `single`, otherwise an array.
void print_status_json(std::span<const Observation> observations, bool single);
/// `unseen` names the channels that are absent or unreadable, and so count as down.
void print_status_prometheus(std::span<const Observation> observations,
                             std::span<const std::string> unseen);

}  // namespace baton::cli

// When several processes check a run's jobs, each sends its totals to the owner, which reports for
// all. They travel on a small host channel of their own.
#pragma once

#include <baton/channel.hpp>
#include <baton/consumer.hpp>
#include <optional>
#include <string>

namespace baton::cli {

/// One process's totals.
struct Tally {
  Role role = Role::producer;
  std::uint64_t started = 0;
  std::uint64_t finished = 0;
  std::uint64_t wrong = 0;
  std::uint64_t failed = 0;
  std::uint64_t lost = 0;
  double seconds = 0;
};

std::string tally_name(const std::string& channel);
/// Does nothing unless the channel's owner has a TallyCollector.
void send_tally(const std::string& channel, const std::string& socket, const Tally& tally);

/// The owner's end: receives the other processes' tallies.
class TallyCollector {
 public:
  TallyCollector(const std::string& channel, const std::string& socket, const std::string& group);

  std::optional<Tally> receive(Timeout timeout);

 private:
  Channel channel_;
  Consumer consumer_;
};

}  // namespace baton::cli

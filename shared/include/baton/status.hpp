#pragma once

#include <baton/options.hpp>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// Totals since the channel was created. A job counts as ended when the producer has learnt of it.
struct JobCounts {
  std::uint64_t submitted = 0;
  std::uint64_t done = 0;
  std::uint64_t failed = 0;
  std::uint64_t lost = 0;
  std::uint64_t cancelled = 0;
  std::uint64_t retried = 0;
  std::uint64_t overdue = 0;
};

struct SlotCounts {
  std::size_t total = 0;
  std::size_t free = 0;
  std::size_t writing = 0;
  std::size_t queued = 0;
  std::size_t working = 0;
  std::size_t done = 0;
  std::size_t reading = 0;
  std::size_t published = 0;  ///< With subscribers, retained, or kept by a consumer.
  std::size_t quarantined = 0;
};

/// Counts under the names that `baton status` and Python give them.
using NamedCounts = std::vector<std::pair<std::string_view, std::uint64_t>>;

/// The slots by state, without their total.
[[nodiscard]] NamedCounts named_counts(const SlotCounts& slots);
[[nodiscard]] NamedCounts named_counts(const JobCounts& jobs);

enum class PeerState { starting, idle, working, stopped, faulted, zombie, dead, left };

[[nodiscard]] std::string_view to_string(PeerState state);

enum class Role : std::uint8_t { producer, consumer, subscriber };

[[nodiscard]] std::string_view to_string(Role role);

struct PeerStatus {
  std::size_t seat = 0;
  int pid = 0;
  Role role = Role::producer;
  std::size_t stage = 0;  ///< For a subscriber, the `index` of its subscription.
  PeerState state = PeerState::dead;
  std::uint64_t jobs = 0;               ///< Submitted by a producer, or completed by any other.
  std::vector<std::size_t> held_slots;  ///< The slots that it has a lease on.
  std::chrono::microseconds oldest_lease{};
  std::uintptr_t pool_address = 0;  ///< Where the pool is in that process.
  bool mps = false;
};

struct SubscriptionStatus {
  std::size_t index = 0;
  std::string group;
  Delivery delivery = Delivery::every;
  std::size_t queued = 0;
  std::uint64_t missed = 0;
};

/// The done jobs that took one time from `submit` to `collect`, to within 1%.
struct LatencyCount {
  double us = 0;
  std::uint64_t jobs = 0;
};

/// A channel at about one moment.
struct ChannelStatus {
  std::string name;
  Backend backend = Backend::host;
  std::string gpu_uuid;
  Dispatch dispatch = Dispatch::adaptive;
  std::size_t stages = 1;
  bool broadcast = false;
  std::size_t slot_bytes = 0;
  bool owner_alive = false;
  std::chrono::microseconds age{};
  PeerStatus owner;
  std::vector<PeerStatus> consumers;  ///< Subscribers too.
  std::vector<PeerStatus> clients;    ///< Producers other than the owner.
  std::vector<SubscriptionStatus> subscriptions;
  std::uint64_t consumers_lost = 0;
  SlotCounts slots;
  JobCounts jobs;
  double p50_us = 0;  ///< From `submit` to `collect`, over all done jobs.
  double p99_us = 0;
  bool retain = false;
  std::size_t max_producers = 1;
  std::string socket;                   ///< As its owner sees it; empty if it has none.
  std::vector<LatencyCount> latencies;  ///< Of all done jobs, shortest first.
};

// None of these starts CUDA or takes a peer.

/// The names of the channels on this host, live or not, in order.
[[nodiscard]] std::vector<std::string> list_channels();
/// Empty if there is no such channel. Throws if its segment cannot be read. With `socket` it asks
/// the live owner there, for any channel if `name` is empty, and throws `timed_out` if none
/// answers.
[[nodiscard]] std::optional<ChannelStatus> inspect(std::string_view name,
                                                   const std::string& socket = {});
/// Removes the channel and its socket if its owner is dead, and says whether it did.
bool remove_if_dead(std::string_view name);

}  // namespace baton

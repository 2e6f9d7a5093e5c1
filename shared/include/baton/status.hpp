#pragma once

#include <baton/options.hpp>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace baton {

/// Totals since the channel was created. A job counts as ended once its producer has learnt of
/// that.
struct JobCounts {
  std::uint64_t submitted = 0;  ///< Jobs that producers submitted.
  std::uint64_t done = 0;       ///< Jobs that ended as `Outcome::done`.
  std::uint64_t failed = 0;     ///< Jobs that ended as `Outcome::failed`.
  std::uint64_t lost = 0;       ///< Jobs that ended as `Outcome::lost`.
  std::uint64_t cancelled = 0;  ///< Jobs that ended as `Outcome::cancelled`.
  std::uint64_t retried = 0;    ///< Times that a repeatable job was queued again.
  std::uint64_t overdue = 0;    ///< Jobs that passed their deadline.
};

/// The number of a channel's slots in each state.
struct SlotCounts {
  std::size_t total = 0;        ///< All slots.
  std::size_t free = 0;         ///< Ready to be acquired.
  std::size_t writing = 0;      ///< Being filled by a producer.
  std::size_t queued = 0;       ///< Waiting for a consumer.
  std::size_t working = 0;      ///< Held by a consumer.
  std::size_t done = 0;         ///< Waiting to be collected.
  std::size_t reading = 0;      ///< Held by a producer as a result.
  std::size_t published = 0;    ///< Being broadcast, retained, or kept for reading.
  std::size_t quarantined = 0;  ///< Out of use while a dead peer's kernels may still write to them.
};

/// One kind of a channel's memory, in bytes.
struct MemoryStatus {
  std::size_t in_use = 0;     ///< What the jobs that are under way take.
  std::size_t allocated = 0;  ///< What the channel holds for them, which counts against the budget.
  std::size_t allowed = 0;    ///< The budget, plus any fixed pool.
  /// Outside the budget: memory that is never reused, as a dead or stopped peer or a forked child
  /// may still use it.
  std::size_t retired = 0;
};

/// Counts under the names that `baton status` and Python give them.
using NamedCounts = std::vector<std::pair<std::string_view, std::uint64_t>>;

/// Returns the count of each state by name, without the total.
[[nodiscard]] NamedCounts named_counts(const SlotCounts& slots);
/// Returns each total by name.
[[nodiscard]] NamedCounts named_counts(const JobCounts& jobs);
/// Returns the bytes of one kind of memory, under their names.
[[nodiscard]] NamedCounts named_counts(const MemoryStatus& memory);

/// What a peer is doing.
enum class PeerState {
  starting,  ///< It has attached, but has not begun to work.
  idle,      ///< It holds no job.
  working,   ///< It holds at least one job.
  stopped,   ///< A signal or a debugger has stopped its process.
  faulted,   ///< Its GPU work has faulted, or did not finish as it left.
  zombie,    ///< Its process has exited, and the parent has not yet waited for it.
  dead,      ///< Its process ended without leaving the channel.
  left,      ///< It left the channel in an orderly way.
};

/// Returns the state's name, such as "idle".
[[nodiscard]] std::string_view to_string(PeerState state);

/// The part that a peer plays in a channel.
enum class Role : std::uint8_t {
  producer,    ///< It submits jobs.
  consumer,    ///< It works on jobs.
  subscriber,  ///< It reads a broadcast.
};

/// Returns the role's name, such as "consumer".
[[nodiscard]] std::string_view to_string(Role role);

/// One peer, or the owner, in a ChannelStatus.
struct PeerStatus {
  std::size_t seat = 0;        ///< Its index in the channel's table of peers.
  int pid = 0;                 ///< Its process id.
  Role role = Role::producer;  ///< Whether it produces, consumes or subscribes.
  std::size_t stage = 0;  ///< A consumer's stage, or the `index` of a subscriber's subscription.
  PeerState state = PeerState::dead;  ///< What it is doing.
  std::uint64_t jobs = 0;  ///< The jobs that it has submitted or, if it is no producer, completed.
  std::vector<std::size_t> held_slots;  ///< The slots that it has a lease on.
  /// How long it has held its oldest lease.
  std::chrono::microseconds oldest_lease{};
  std::uintptr_t pool_address = 0;  ///< The address of the pool in its process.
  bool mps = false;                 ///< Whether it runs under NVIDIA's Multi-Process Service.
};

/// One subscription to a broadcast: a single subscriber, or a group.
struct SubscriptionStatus {
  std::size_t index = 0;                ///< Its position among the channel's subscriptions.
  std::string group;                    ///< The group's name, or empty for a single subscriber.
  Delivery delivery = Delivery::every;  ///< Whether it reads every buffer or the newest.
  std::size_t queued = 0;               ///< The buffers that are waiting for it.
  std::uint64_t missed = 0;             ///< The buffers that it has skipped or had dropped.
};

/// One bucket of the histogram of times from `submit` to `collect`.
struct LatencyCount {
  double us = 0;           ///< The time in microseconds, to within 1%.
  std::uint64_t jobs = 0;  ///< How many done jobs took that long.
};

/// A snapshot of a channel. It is taken while the channel runs, so its counts may differ slightly
/// in age.
struct ChannelStatus {
  std::string name;                               ///< The channel's name.
  Backend backend = Backend::host;                ///< How its pool is shared.
  std::string gpu_uuid;                           ///< The pool's GPU, or empty on the host.
  Dispatch dispatch = Dispatch::adaptive;         ///< How jobs are spread over consumers.
  std::size_t stages = 1;                         ///< The number of pipeline stages.
  bool broadcast = false;                         ///< Whether it is a broadcast.
  std::size_t slot_bytes = 0;                     ///< The size of each slot.
  bool owner_alive = false;                       ///< Whether its owner is still alive.
  std::chrono::microseconds age{};                ///< The time since it was created.
  PeerStatus owner;                               ///< The process that created it.
  std::vector<PeerStatus> consumers;              ///< Its consumers or subscribers.
  std::vector<PeerStatus> clients;                ///< Its producers, other than the owner.
  std::vector<SubscriptionStatus> subscriptions;  ///< The subscriptions to a broadcast.
  std::uint64_t consumers_lost = 0;               ///< How many consumers have died or faulted.
  SlotCounts slots;                               ///< Its slots, by state.
  JobCounts jobs;                                 ///< Its jobs so far, by outcome.
  double p50_us = 0;  ///< The median time from `submit` to `collect` of done jobs, in microseconds.
  double p99_us = 0;  ///< The 99th percentile of the same times.
  bool retain = false;                  ///< Whether a broadcast keeps its newest buffer.
  std::size_t max_producers = 1;        ///< The most producers attached at once.
  std::string socket;                   ///< Its socket's path as the owner sees it, or empty.
  std::vector<LatencyCount> latencies;  ///< The times of all done jobs, shortest first.
  MemoryStatus memory;                  ///< Its back end's memory, including any fixed pool.
  MemoryStatus host_memory;             ///< The host memory of a GPU channel; zeros on the host.
};

/// Returns the sorted names of the channels on this host, including those whose owners have died.
/// It does not block, attach or start CUDA.
[[nodiscard]] std::vector<std::string> list_channels();
/// Returns a snapshot of the channel, or nothing if there is no such channel. It does not attach or
/// start CUDA. Throws an Error if the channel's segment cannot be read.
///
/// It blocks only with `socket`, to ask the owner there, and throws `timed_out` if that does not
/// answer. An empty `name` then accepts whichever channel the owner has.
[[nodiscard]] std::optional<ChannelStatus> inspect(std::string_view name,
                                                   const std::string& socket = {});
/// Removes the channel and its socket if its owner is dead, and returns whether it did. It does not
/// wait for the owner, attach or start CUDA.
bool remove_if_dead(std::string_view name);

}  // namespace baton

#pragma once

#include <optional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Decides when one consumer takes queued jobs, and how many. Nothing is assigned to a consumer:
/// each only holds back for a preferred one, and only for a bounded time, so a stopped peer blocks
/// nobody. Not thread-safe.
///
/// With `adaptive`, the consumer that ran last takes everything, since each further process costs a
/// switch of the GPU. One other, the standby, times the backlog and joins in when that outlasts a
/// switch, unless the first is getting through it fast. The rest sleep. A consumer whose jobs take
/// longer than the switches takes only a share, and leaves the rest to the others.
///
/// With `even`, the waiting consumer that was served longest ago takes a share.
class Dispatcher {
 public:
  /// With `latest`, `take` claims all that is ready, for the caller to keep the newest.
  Dispatcher(Peer& peer, std::size_t max_held, bool latest);

  /// Returns how many jobs to take now, and says in `retry` how to wait if none come of that. Until
  /// `linger` after it first saw a job, it waits for `wanted` of them.
  std::size_t advise(std::size_t wanted, Timeout linger, Instant now, Retry& retry);
  /// Whether there is a job that it could take. If not, it says in `retry` how to wait for one.
  bool has_job(Retry& retry);
  RawLease take(std::size_t count, Stream stream, Instant now);
  /// Whether the last look saw a job, ready or not.
  [[nodiscard]] bool sees_work() const { return reader_.ready() != 0 || reader_.fence_pending(); }
  /// Call when a job has been put back, ahead of those that it has seen.
  void look_afresh() { reader_.forget(); }
  /// Call when the consumer stops waiting.
  void withdraw();

 private:
  /// How many more jobs it may hold.
  [[nodiscard]] std::size_t room() const;
  /// With `even`, tells the other consumers that it waits.
  void join_line();
  [[nodiscard]] Awaiting what_could_bring_a_job() const;
  [[nodiscard]] Timeout cost_of_spreading() const;
  /// Whether this consumer's jobs take long enough, on the host or on its streams, to share out.
  [[nodiscard]] bool work_is_heavy() const;
  /// Whether its streams are slow, and another consumer that fits could work at the same time.
  template <class Test>
  [[nodiscard]] bool streams_would_gain(Test helper_fits) const;
  [[nodiscard]] std::size_t fair_share() const;
  bool holds_back_for_turn(Instant now);
  bool holds_back_for_last(Instant now);
  bool holds_back_for_idle(Instant now);
  [[nodiscard]] bool defers_to_last() const;
  bool becomes_standby();
  [[nodiscard]] bool shares_queue(const PeerRecord& other) const;

  Peer& peer_;
  Lane& lane_;
  LaneReader reader_;
  std::size_t max_held_;
  bool even_;
  bool latest_;
  std::uint64_t served_at_;
  std::optional<Instant> lingering_since_;
  std::optional<Instant> holding_back_since_;
  /// With `even`, when the preferred consumer was served; otherwise, how many jobs it had done.
  std::uint64_t held_back_for_ = 0;
  std::uint32_t count_seen_ = 0;
  Instant notified_at_;
};

}  // namespace baton::detail

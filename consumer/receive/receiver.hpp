#pragma once

#include <baton/options.hpp>

#include "consumer/receive/dispatcher.hpp"
#include "shared/peer/wait/pollable.hpp"

namespace baton::detail {

/// The implementation of Consumer and Subscriber, in terms of raw leases. Thread-safe.
class Receiver {
 public:
  Receiver(std::shared_ptr<Peer> peer, const PeerRequest& request);

  Maybe<RawLease> receive(Stream stream, std::size_t most, Timeout timeout, Timeout linger = {});
  /// Takes the job with this tag from this slot. It needs no turn, as it passes the dispatcher by.
  Maybe<RawLease> claim(Stream stream, std::size_t slot, std::uint64_t tag, Timeout timeout);
  Pollable& pollable(Alerts::Call) { return pollable_; }
  /// It lets go of an ended channel by itself, and is still needed to end that channel's leases.
  static constexpr bool outlives_channel = true;
  [[nodiscard]] static bool wants_next_owner() { return true; }
  /// Checks that the lease is a live one of this reader, and returns their peer.
  Peer& prepare_to_end(RawLease& lease) const;  // NOLINT(modernize-use-nodiscard)
  Stacked stack(RawLease& lease) const;
  void complete(RawLease& lease) const;
  void requeue(RawLease& lease);
  /// Gives a part of a job that this consumer holds new memory.
  Status reallocate(const SlotAddress& address, Part part, std::size_t bytes,
                    Timeout timeout) const;

  /// Throws once the pool has been unmapped.
  [[nodiscard]] std::shared_ptr<Peer> peer() const;
  [[nodiscard]] Backend backend() const { return backend_; }
  /// It starts CUDA if that was put off.
  [[nodiscard]] int device() const;

 private:
  /// Takes this thread's turn to receive, unless another thread has its own.
  bool try_begin_turn(const WaitTime& time, Retry& retry);
  void end_turn();
  void pass_turn_on();
  /// The non-blocking step of `receive`, for the thread whose turn it is.
  Maybe<RawLease> try_receive(Stream stream, std::size_t most, Timeout linger, const WaitTime& time,
                              Retry& retry);
  /// Starts serving the first time, and says whether the channel has ended for this reader.
  Status check_ending(Instant now);
  /// The step of the descriptor's wait, which gives `timed_out` if `receive` would block.
  Status probe(const WaitTime& time, Retry& retry);
  /// Takes lost, expired, repeated and superseded jobs out of a lease, and returns the rest.
  RawLease sift(RawLease taken, Instant now);
  /// Makes the memory of claimed jobs ready, or puts them back in the queue if the owner is not
  /// there to pass it on. Returns whether it is ready.
  bool open(Peer& peer, RawLease& taken);
  void put_back(Peer& peer, RawLease& lease, Streams streams);
  /// Quarantines the jobs that died with their producers, and notes that they must be reported.
  void set_aside_lost(RawLease& taken);
  [[nodiscard]] bool has_expired(std::uint32_t slot, Instant now) const;
  void discard(RawLease& stale, Instant now);
  /// The header's count of endings, if the work has ended and that has yet to be reported.
  [[nodiscard]] std::optional<std::uint32_t> new_ending() const;

  Backend backend_;
  mutable std::atomic<int> device_;  ///< Remembered for after the pool is unmapped.
  bool latest_;
  std::size_t view_limit_;  ///< A viewed sample is still held, and so counts against `max_held`.
  std::weak_ptr<Peer> mapped_;
  std::atomic<bool> requeued_{false};
  std::shared_ptr<Alerts> alerts_;
  std::atomic<bool> is_probing_{false};

  /// Guards all that follows. Threads take turns, since a peer has one place in the consumers'
  /// line.
  std::atomic<bool> turn_taken_{false};
  EventCount turn_ended_{};
  std::shared_ptr<Peer> peer_;  ///< Let go when the channel ends.
  std::optional<Dispatcher> dispatcher_;
  bool serving_ = false;
  Status ending_ = Status::ok;
  std::uint32_t ending_reported_ = 0;
  std::size_t losses_to_report_ = 0;

  /// Last, as its thread uses the rest.
  Pollable pollable_{peer_, Alerts::Call::take, std::bind_front(&Receiver::probe, this)};
};

}  // namespace baton::detail

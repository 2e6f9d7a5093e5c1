#pragma once

#include <baton/lease.hpp>

#include "shared/peer/fence/fences.hpp"
#include "shared/peer/lease/slot_threads.hpp"
#include "shared/peer/lease/viewed_slots.hpp"
#include "shared/protocol/keeps.hpp"

namespace baton::detail {

/// The slots that one peer holds: it takes them as leases, and hands them on behind a fence.
/// Thread-safe. A call that ends a lease may destroy the peer, and with it this object, as it
/// returns: the lease may have been the peer's last user.
class Leases {
 public:
  explicit Leases(Peer& peer);

  /// Makes a lease of the slots that `claim(held word)` takes. It is empty if there are none.
  template <class Claim>
  RawLease take(LeaseKind kind, Stream stream, Instant now, Claim claim) {
    Slots slots;
    locked([&](FenceRecorder&) {
      slots = claim(held_word(kind, now));
      leased_.store(leased() + slots.size(), std::memory_order_relaxed);
    });
    return slots.empty() ? RawLease{} : make_lease(kind, slots, stream, now);
  }
  /// Ends a lease: `move(fence)` hands its slots on behind the work on `streams`.
  template <class Move>
  void give(RawLease& lease, Streams streams, Move move) {
    locked([&](FenceRecorder& recorder) {
      move(recorder.signal(streams, lease.slots().size()));
      leased_.store(leased() - lease.slots().size(), std::memory_order_relaxed);
    });
    lease.clear();
  }
  /// Moves slots that no work of this peer has touched: `move(held word, a fence that has passed)`.
  template <class Move>
  void rearrange(Instant now, Move move) {
    locked([&](FenceRecorder& recorder) {
      move(held_word(LeaseKind::result, now), recorder.signal({}, 0));
    });
  }

  /// Sends jobs to their next stage or their producers, or releases samples.
  void complete(RawLease& lease);
  /// The same for jobs that the program never saw.
  void skip(RawLease& lease);
  /// Makes the memory of jobs or results that have just been claimed ready for the program. Throws
  /// as a Depot does.
  void open(const RawLease& lease);
  /// Keeps the slots from being reused until the returned lease is dropped.
  RawLease keep(const RawLease& lease);
  /// Frees the slots, or quarantines those of lost jobs.
  void release(RawLease& lease, Streams streams);
  /// Frees the slots of lost jobs once the kernels that may still write to them cannot run.
  void quarantine(RawLease& lease);
  /// Gives back the slots of a lease that was dropped.
  void abandon(RawLease& lease) noexcept;
  /// Copies `row_bytes` of each slot into one piece of new memory.
  Gathered gather(RawLease& lease, std::size_t row_bytes);
  /// Replaces any of the lease's streams on which this thread cannot record a fence. Throws
  /// `misuse` unless it is a live lease of this peer, or if one of its streams is being captured.
  void prepare_to_end(RawLease& lease);
  /// Publishes the fences that have passed. Returns whether one from before `moment` has not.
  bool settle(Instant now, Instant moment);

  [[nodiscard]] SlotThreads& threads() { return threads_; }
  [[nodiscard]] ViewedSlots& viewed() { return viewed_; }
  /// How many slots are leased now.
  [[nodiscard]] std::size_t leased() const { return leased_.load(std::memory_order_relaxed); }
  /// How many are leased, or handed on behind a fence that has not passed.
  [[nodiscard]] std::size_t held() const { return record_.held.load(std::memory_order_relaxed); }
  /// How long jobs have lately been held, from receive to complete; `forever` before the first.
  [[nodiscard]] Timeout hold_time() const { return hold_time_.get(); }

 private:
  template <class Action>
  void locked(Action action) {
    fences_.locked([&](FenceRecorder& recorder) {
      action(recorder);
      if (const std::size_t load = leased() + recorder.slots_pending(); load != held()) {
        record_.held.store(load, std::memory_order_relaxed);
      }
    });
  }

  [[nodiscard]] SlotWord held_word(LeaseKind kind, Instant now) const;
  RawLease make_lease(LeaseKind kind, Slots slots, Stream stream, Instant now);
  /// The shared ranges behind a private copy of these slots, with neighbours joined.
  [[nodiscard]] std::vector<Device::Extent> extents_of(Slots slots) const;
  /// Replaces the streams that this thread cannot fence now with ones that cover the same work.
  void make_streams_usable(RawLease& lease, bool refuse_capture);
  void stop_keeping(RawLease& lease);
  void settle_keeps();

  Peer& peer_;
  Fences& fences_;
  PeerRecord& record_;
  SlotThreads threads_;
  ViewedSlots viewed_;
  Keeper keeper_;
  std::atomic<std::size_t> leased_{0};
  RecentDuration hold_time_{forever};
};

/// How many slots a batch call that asks for `most` may take. Throws for none.
std::size_t batch_size(std::size_t most);

/// Gives a raw lease its public type, or passes on why there is none.
template <class Leased>
Maybe<Leased> lease_from(Maybe<RawLease> lease) {
  if (!lease) {
    return lease.status();
  }
  return Leased{std::move(*lease)};
}

}  // namespace baton::detail

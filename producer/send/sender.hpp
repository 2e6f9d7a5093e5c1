#pragma once

#include <mutex>

#include "producer/owner/owner.hpp"
#include "producer/send/allocator.hpp"
#include "shared/peer/wait/pollable.hpp"

namespace baton::detail {

/// The implementation of Producer, in terms of RawLease.
class Sender : public ClosesOnExit {
 public:
  Sender(std::string_view name, const ChannelOptions& options);
  Sender(std::shared_ptr<Peer> peer, const ClientOptions& options);
  Sender(const Sender&) = delete;
  Sender& operator=(const Sender&) = delete;
  ~Sender();

  /// Takes up to `most` slots, each with room for `bytes`.
  Maybe<RawLease> acquire(Stream stream, std::size_t most, std::size_t bytes, Timeout timeout);
  /// Gives a part of a slot that this producer holds new memory.
  Status reallocate(const SlotAddress& address, Part part, std::size_t bytes, Timeout timeout);
  void submit(RawLease& lease);
  Maybe<RawLease> collect(Stream stream, std::size_t most, Timeout timeout);
  /// Cancels some of this peer's queued jobs.
  std::size_t cancel(const std::function<bool(std::uint32_t)>& chosen);
  void finish();
  Status drain(Timeout timeout);
  std::size_t close(Timeout drain_timeout);
  bool wait_until(const SmallCounter& peers, std::size_t count, Timeout timeout);

  /// Why no more can be submitted, or `ok`.
  [[nodiscard]] Status ending(Instant now);
  Pollable& pollable(Alerts::Call call) {
    return call == Alerts::Call::take ? collecting_ : acquiring_;
  }
  static constexpr bool outlives_channel = false;
  /// Whether it reconnects, and has not finished or closed.
  [[nodiscard]] bool wants_next_owner() const { return reconnects_ && sending_.load(); }

  [[nodiscard]] Peer& peer() const { return *peer_; }
  [[nodiscard]] std::size_t outstanding() const { return results_.outstanding(); }

 private:
  // The non-blocking steps of `acquire` and `collect`.
  Maybe<RawLease> try_acquire(Stream stream, std::size_t most, std::size_t bytes,
                              const WaitTime& time, Retry& retry);
  Maybe<RawLease> try_collect(Stream stream, std::size_t most, const WaitTime& time, Retry& retry);
  // The steps of the descriptors' waits, which give `timed_out` if the call would block.
  Status probe_acquire(const WaitTime& time, Retry& retry);
  Status probe_collect(const WaitTime& time, Retry& retry);
  /// Why no result can be waited for, or `ok`. After `closed`, those that have come can be taken.
  [[nodiscard]] Status collecting_status(Instant now);
  [[nodiscard]] Awaiting what_could_bring_a_result() const;
  /// Gives the first slots of a new lease their memory, waiting only for that of the very first,
  /// and frees the others.
  Status allocate_for(RawLease& lease, std::size_t bytes, Timeout timeout, Instant now);
  /// Asks the monitor to bring more slots into use, and says whether it may.
  [[nodiscard]] bool asks_for_slots() const;
  /// Waits until `max_queued` lets in the first of these results, and returns their number.
  std::size_t wait_for_room(Slots results);
  void send(RawLease& lease);
  /// Whether a job of this producer has ended, so that dropping another would be of no use.
  [[nodiscard]] bool has_slot_coming_back() const;
  /// Cancels a job to make room, and says whether it did.
  bool drop_oldest(Instant now);
  /// Maps the memory of results, or marks them as failed if that can never be done.
  void open_results(const RawLease& results);
  void note_collector();
  /// Both, as an interrupt sets both and either call may report it.
  void update_descriptors() {
    acquiring_.after_call();
    collecting_.after_call();
  }
  [[nodiscard]] bool must_collect_first(Allocator::Obstacle obstacle, const WaitTime& time,
                                        std::size_t own_leases);

  std::optional<Owner> owner_;
  std::shared_ptr<Peer> peer_;
  Header& header_{peer_->layout().header};
  const ChannelConfig& config_{peer_->config()};
  Alerts& alerts_{*peer_->alerts()};
  Allocator allocator_{*peer_};
  ResultQueue results_{*peer_, peer_->index(), config_.ordered != 0};

  bool reconnects_ = false;
  std::atomic<bool> sending_{true};
  std::atomic<bool> closed_{false};
  std::mutex drop_mutex_;
  std::deque<SlotStates::Resting> droppable_;  ///< As last seen, oldest first.
  std::mutex collector_mutex_;
  std::weak_ptr<const void> collector_;  ///< Lives as long as the thread that collected last.

  // Last, as their threads use the rest.
  Pollable acquiring_{peer_, Alerts::Call::acquire, std::bind_front(&Sender::probe_acquire, this)};
  Pollable collecting_{peer_, Alerts::Call::take, std::bind_front(&Sender::probe_collect, this)};
};

}  // namespace baton::detail

#pragma once

#include <baton/lease.hpp>
#include <memory>
#include <mutex>
#include <optional>

#include "shared/os/driver_lock.hpp"
#include "shared/os/fork.hpp"
#include "shared/peer/fence/fences.hpp"
#include "shared/peer/lease/slot_threads.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/protocol/lane_reader.hpp"

namespace baton::detail {

/// One process's attachment to a channel: its mapping of the pool, its fences and its right to
/// hold slots. Leases share it, so it lasts until the last of them has ended. Thread-safe.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  Peer(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device, std::uint8_t index,
       Role role, bool notify_systemd);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  /// Gives up the peer, once its GPU work has finished.
  ~Peer();

  /// Takes the descriptor that holds the peer's lock.
  void keep_lock(Descriptor lock) { lock_ = std::move(lock); }
  /// Tells the owner, and systemd, that this peer is at work.
  void start_serving();

  [[nodiscard]] const Segment& segment() const { return *segment_; }
  [[nodiscard]] const Layout& layout() const { return segment_->layout(); }
  [[nodiscard]] const ChannelConfig& config() const { return layout().config(); }
  /// For a subscriber, its subscription's.
  [[nodiscard]] const SlotStates& states() const { return states_; }
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] FenceWatcher& fences() const { return *watcher_; }
  [[nodiscard]] SlotThreads& threads() { return threads_; }
  [[nodiscard]] std::uint8_t index() const { return index_; }
  [[nodiscard]] Role role() const { return role_; }
  /// Its stage, or its subscription.
  [[nodiscard]] std::uint8_t lane_index() const { return lane_index_; }
  /// Where a consumer or subscriber finds its work.
  [[nodiscard]] LaneId queue() const {
    return {SlotState::queued, role_ == Role::consumer ? lane_index_ : std::uint8_t{0}};
  }
  [[nodiscard]] PeerRecord& record() const { return layout().peers[index_]; }
  [[nodiscard]] std::byte* pool() const { return pool_; }
  [[nodiscard]] const ForkGuard& fork_guard() const { return fork_guard_; }
  [[nodiscard]] std::optional<Constant> find_constant(std::string_view name);
  [[nodiscard]] Constant constant(std::string_view name);

  /// Whether a fence has passed. Throws if this process's context has faulted.
  [[nodiscard]] bool passed(SlotWord fence);
  [[nodiscard]] LaneReader reader(const SlotStates& states, LaneId lane);

  /// Makes a lease of the slots that `claim(held word)` takes. It is empty if there are none.
  template <class Claim>
  RawLease take(LeaseKind kind, Stream stream, Instant now, Claim claim) {
    Slots slots;
    guarded([&] {
      slots = claim(held_word(kind, now));
      leased_.store(leased() + slots.size(), std::memory_order_relaxed);
    });
    return slots.empty() ? RawLease{} : lease(kind, slots, stream);
  }
  /// Ends a lease: `move(fence)` hands its slots on behind the work on `streams`.
  template <class Move>
  void give(RawLease& hold, Streams streams, Move move) {
    // The hold may have the last reference to this peer.
    const auto self = shared_from_this();
    guarded([&] {
      move(recorder_->signal(streams, hold.slots().size()));
      leased_.store(leased() - hold.slots().size(), std::memory_order_relaxed);
    });
    hold.clear();
  }
  /// Moves slots that no work of this peer has touched: `move(held word, a fence that has passed)`.
  template <class Move>
  void rearrange(Instant now, Move move) {
    guarded([&] { move(held_word(LeaseKind::result, now), recorder_->signal({}, 0)); });
  }

  /// Sends jobs to their next stage or their producers, or releases samples.
  void complete(RawLease& hold, Streams streams);
  /// The slots are not reused until the returned hold is dropped.
  RawLease keep(const RawLease& hold);
  /// Frees the slots, or quarantines those of lost jobs.
  void release(RawLease& hold, Streams streams);
  /// Frees the slots of lost jobs once the kernels that may still write to them cannot run.
  void quarantine(RawLease& hold);
  /// Gives back the slots of a lease that was dropped.
  void abandon(RawLease& hold) noexcept;
  Gathered gather(const RawLease& hold, std::size_t row_bytes);
  /// Makes the lease's streams fit for a fence from this thread. Throws `misuse` unless it is a
  /// live lease of this peer, or if one of them is being captured into a graph.
  void prepare_to_end(RawLease& hold);

  /// Call from every wait: publishes passed fences, feeds the watchdog, and throws after a fault.
  void poll(Instant now);
  /// Waits for its own fences, and says whether they have passed.
  bool flush(Timeout timeout);
  /// Whether the owner has gone. It asks the kernel only now and then.
  [[nodiscard]] bool orphaned(Instant now);
  [[nodiscard]] bool fence_pending() const { return fenced_.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] std::size_t leased() const { return leased_.load(std::memory_order_relaxed); }
  /// Leased slots, and those handed on whose fence has not passed.
  [[nodiscard]] std::size_t held() const { return record().held.load(std::memory_order_relaxed); }
  /// How long jobs have lately been held, from receive to complete; `forever` before the first.
  [[nodiscard]] Timeout service_time() const { return service_time_.load(); }
  /// For a subscriber: how many buffers it missed before the one that it holds in this slot.
  [[nodiscard]] std::uint64_t& missed_before(std::uint32_t slot) { return missed_.at(slot); }

 private:
  template <class Action>
  void guarded(Action action) {
    const std::lock_guard lock{mutex_};
    if (fault_) {
      throw Error{*fault_};
    }
    try {
      action();
    } catch (const Error& error) {
      announce_fault(error);
      throw;
    }
    publish_load();
  }

  void announce_fault(const Error& error);
  void publish_load();
  [[nodiscard]] SlotWord held_word(LeaseKind kind, Instant now) const;
  RawLease lease(LeaseKind kind, Slots slots, Stream stream);
  [[nodiscard]] std::vector<Device::Extent> extents_of(Slots slots) const;
  void route(Slots slots, SlotWord fence);
  /// Replaces the streams that this thread cannot fence now with ones that cover the same work.
  void make_streams_usable(RawLease& hold, bool refuse_capture);
  void stop_keeping(RawLease& hold);
  bool finish_gpu_work() noexcept;

  ForkGuard fork_guard_;
  std::shared_ptr<Segment> segment_;
  std::uint8_t index_;
  Role role_;
  std::uint8_t lane_index_;
  SlotStates states_;
  int pid_;
  bool notify_systemd_;
  Descriptor lock_;
  std::shared_ptr<DriverLock> driver_lock_;
  std::unique_ptr<Device> device_;
  std::byte* pool_;
  bool copies_;
  std::unique_ptr<FenceWatcher> watcher_;
  Ticker owner_check_{std::chrono::milliseconds{5}};
  std::atomic<bool> orphaned_{false};
  std::vector<std::uint64_t> missed_;
  SlotThreads threads_{layout().slots()};

  /// Guards the recorder and every move of a slot, so that none follows a fault's announcement.
  std::mutex mutex_;
  std::unique_ptr<FenceRecorder> recorder_;
  Keeper keeper_{layout(), index_};
  std::optional<Error> fault_;
  std::atomic<bool> faulted_{false};
  std::atomic<std::size_t> leased_{0};
  std::atomic<std::size_t> fenced_{0};
  Timeout last_service_ = forever;
  std::atomic<Timeout> service_time_{forever};
};

/// How many slots a batch call that asks for `most` may take. Throws for none.
std::size_t batch_size(std::size_t most);

template <class Leased>
Maybe<Leased> lease_from(Maybe<RawLease> hold) {
  if (!hold) {
    return hold.status();
  }
  return Leased{std::move(*hold)};
}

}  // namespace baton::detail

#pragma once

#include <baton/lease.hpp>
#include <memory>
#include <mutex>
#include <optional>

#include "shared/fences.hpp"
#include "shared/fork.hpp"
#include "shared/lane_reader.hpp"

namespace baton::detail {

/// One process's attachment to a channel: its mapping of the pool, its fences and its right to
/// hold slots. Leases share it, so it lasts until the last of them has ended. Thread-safe.
class Seat : public std::enable_shared_from_this<Seat> {
 public:
  Seat(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device, std::uint8_t index,
       bool notify_systemd);
  Seat(const Seat&) = delete;
  Seat& operator=(const Seat&) = delete;
  /// Gives up the seat, once its GPU work has finished.
  ~Seat();

  /// Takes the descriptor that holds a consumer's seat lock.
  void keep_lock(Descriptor lock) { lock_ = std::move(lock); }

  [[nodiscard]] const Segment& segment() const { return *segment_; }
  [[nodiscard]] const Layout& layout() const { return segment_->layout(); }
  [[nodiscard]] const Board& board() const { return board_; }
  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] FenceWatcher& fences() const { return *watcher_; }
  [[nodiscard]] std::uint8_t index() const { return index_; }
  [[nodiscard]] SeatRecord& record() const { return layout().seats[index_]; }
  [[nodiscard]] std::byte* pool() const { return pool_; }
  [[nodiscard]] const Birthplace& birthplace() const { return birthplace_; }
  [[nodiscard]] std::optional<Constant> find_constant(std::string_view name);
  [[nodiscard]] Constant constant(std::string_view name);

  [[nodiscard]] LaneReader reader(SlotState lane);
  /// Claims up to `most` of the reader's ready slots. The hold is empty if others were quicker.
  Hold claim(LaneReader& reader, std::size_t most, HoldKind kind, Stream stream, Instant now);
  /// Hands the hold's slots to `lane`, behind the work on `streams`.
  void hand_over(Hold& hold, SlotState lane, Streams streams);
  /// Gives back the slots of a lease that was dropped.
  void abandon(Hold& hold) noexcept;
  /// Throws unless `hold` is a live lease of this seat.
  void require_own(const Hold& hold) const;

  /// Call from every wait: publishes passed fences, feeds the watchdog, and throws after a fault.
  void tend(Instant now);
  [[nodiscard]] bool fence_pending() const { return fenced_.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] std::size_t leased() const { return leased_.load(std::memory_order_relaxed); }
  /// Leased slots, and those handed on whose fence has not passed.
  [[nodiscard]] std::size_t held() const { return record().held.load(std::memory_order_relaxed); }
  /// How long jobs have lately been held, from receive to complete; `forever` before the first.
  [[nodiscard]] Timeout service_time() const { return service_time_.load(); }

 private:
  template <class Action>
  void guarded(Action action);
  void publish_load();
  void note_completion(Slots slots);
  bool finish_gpu_work() noexcept;

  Birthplace birthplace_;
  std::shared_ptr<Segment> segment_;
  Board board_;
  std::uint8_t index_;
  int pid_;
  bool notify_systemd_;
  Descriptor lock_;
  std::unique_ptr<Device> device_;
  std::byte* pool_;
  std::unique_ptr<FenceWatcher> watcher_;

  /// Guards the recorder and every move of a slot, so that none follows a fault's announcement.
  std::mutex mutex_;
  std::unique_ptr<FenceRecorder> recorder_;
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
Maybe<Leased> lease_from(Maybe<Hold> hold) {
  if (!hold) {
    return hold.status();
  }
  return Leased{std::move(*hold)};
}

}  // namespace baton::detail

#pragma once

#include <baton/lease.hpp>
#include <baton/options.hpp>
#include <baton/status.hpp>
#include <baton/wait.hpp>
#include <memory>
#include <string_view>
#include <vector>

namespace baton {

namespace detail {
class Sender;
}

struct OverdueJob {
  std::uint64_t tag = 0;
  int consumer_pid = 0;  ///< 0 while the job is queued.
  std::chrono::nanoseconds age{};
};

/// Submits jobs to a channel, which it either owns or has joined as a client.
///
/// Any thread may make any call at any time, except that moving and destroying need the only
/// reference. Waiting calls block the host, never a stream: they return a lease when all earlier
/// work on its slots has finished on the device. `stream` is the one that will work on the lease.
class Producer {
 public:
  /// Creates the channel, taking over the name if its last owner died. Throws `name_in_use` if that
  /// owner lives.
  Producer(std::string_view name, const ChannelOptions& options);
  /// Waits for a channel that another owns, and joins it. Its waiting calls can give `owner_lost`.
  static Maybe<Producer> attach(std::string_view name, const ClientOptions& options = {},
                                Timeout timeout = forever);
  Producer(Producer&&) noexcept = default;
  Producer& operator=(Producer&&) noexcept = default;
  /// Closes. While an exception unwinds the stack it cancels without draining.
  ~Producer() = default;

  /// Waits for a free slot. Gives `timed_out`, `closed` or `collect_first` otherwise.
  Maybe<Slot> acquire(Stream stream, Timeout timeout = forever);
  /// Waits for enough adjacent slots to hold `bytes`, which then travel as one. Others keep off
  /// those that it waits for, so a large item does not starve.
  Maybe<Slot> acquire(Stream stream, std::size_t bytes, Timeout timeout = forever);
  /// Waits for one free slot, then takes up to `most` (at most `limits::batch`).
  Maybe<SlotBatch> acquire_batch(Stream stream, std::size_t most, Timeout timeout = forever);

  /// Queues the job behind the work now on the lease's streams. Only a result can have to wait, for
  /// room under `max_queued`. Throws `misuse` once this producer's closing has begun, or while one
  /// of the streams is being captured into a graph; the lease then stays with the caller. A
  /// client's job that comes too late for the owner ends as cancelled or, without results, is
  /// refused likewise.
  void submit(Slot&& slot);
  void submit(Result&& result);
  void submit(SlotBatch&& slots);
  void submit(ResultBatch&& results);

  /// Waits for a job to end. Gives `timed_out`, `overdue` (once, when jobs have become so), or
  /// `closed` when the channel is closed and every result has been collected.
  Maybe<Result> collect(Stream stream, Timeout timeout = forever);
  Maybe<ResultBatch> collect_batch(Stream stream, std::size_t most, Timeout timeout = forever);

  /// Cancels this producer's jobs with this tag that no consumer has begun. Returns their number.
  std::size_t cancel(std::uint64_t tag);
  /// Whether a job of this producer with this tag is queued, and no consumer has begun it.
  [[nodiscard]] bool is_queued(std::uint64_t tag) const;
  /// Says that this producer will submit no more. When all have, consumers get `finished`.
  void finish();

  /// Waits until the GPU work behind all that it has handed on has finished. False if it has not.
  bool flush(Timeout timeout = forever);
  /// Waits until its jobs have ended, or an owner's until everyone's have. Gives `ok`,
  /// `timed_out`, `closed` or `owner_lost`.
  Status drain(Timeout timeout);
  /// Refuses new jobs, waits up to `drain_timeout` for the unfinished ones and cancels those still
  /// queued; returns their number. An owner then dismisses all peers and gives up the name.
  /// Results can still be collected afterwards.
  std::size_t close();
  std::size_t close(Timeout drain_timeout);
  /// Gives up the channel now, as destruction would. Other threads' waits end with `closed`, and
  /// the last call to return does the closing. Afterwards calls that give a Status give `closed`,
  /// and the others throw it.
  void leave() noexcept;

  /// Waits until `count` consumers have begun to receive, and says whether they have.
  bool wait_for_consumers(std::size_t count, Timeout timeout = forever);
  /// The same for attached producers, this one included.
  bool wait_for_producers(std::size_t count, Timeout timeout = forever);
  /// The consumers or subscribers that have begun to receive and have not left or died.
  [[nodiscard]] std::size_t consumers() const;
  /// Jobs submitted and not yet collected; 0 if the channel returns no results.
  [[nodiscard]] std::size_t outstanding() const;
  /// How many of its slots are held back only by the views of a SharedLease. Does not block.
  [[nodiscard]] std::size_t viewed() const;
  /// The channel's `max_queued`.
  [[nodiscard]] std::size_t max_queued() const;
  /// The unfinished jobs that are past their deadline.
  [[nodiscard]] std::vector<OverdueJob> overdue() const;
  [[nodiscard]] Constant constant(std::string_view name) const;
  [[nodiscard]] ChannelStatus status() const;
  /// As `Consumer::device`.
  [[nodiscard]] int device() const;

 private:
  friend SharedLease;

  explicit Producer(const std::shared_ptr<detail::Sender>& sender);
  [[nodiscard]] detail::Endpoint<detail::Sender>& endpoint() const;
  [[nodiscard]] std::shared_ptr<detail::Sender> sender() const;

  std::shared_ptr<detail::Endpoint<detail::Sender>> endpoint_;
};

}  // namespace baton

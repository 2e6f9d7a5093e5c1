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

/// An unfinished job that has passed its deadline.
struct OverdueJob {
  std::uint64_t tag = 0;           ///< The tag that its producer gave it.
  int consumer_pid = 0;            ///< The process that holds it, or 0 while it is queued.
  std::chrono::nanoseconds age{};  ///< The time since it was submitted.
};

/// Submits jobs to a channel, which it either owns or has joined as a client, and collects their
/// results.
///
/// A call does not block unless it says so. One that does blocks the calling thread, never a
/// stream. It returns a lease only when all earlier GPU work on the lease's slots has finished. Its
/// `stream` is the one on which you will work on that lease.
///
/// Any thread may make any call, but none may be using the object while it is moved or destroyed.
class Producer {
 public:
  /// Creates the channel and allocates its pool, taking over the name if its last owner died.
  /// Throws `name_in_use` if that owner lives, `invalid_argument` for a bad name or option,
  /// `no_device` if the GPU is missing, and `out_of_memory` if the pool does not fit.
  Producer(std::string_view name, const ChannelOptions& options);
  /// Blocks until another process has created the channel, and joins it as a client. Returns the
  /// producer, or `timed_out`. Throws `channel_full` if there is no room for another producer.
  static Maybe<Producer> attach(std::string_view name, const ClientOptions& options = {},
                                Timeout timeout = forever);
  /// Takes over the other's place in the channel.
  Producer(Producer&&) noexcept = default;
  /// Closes this producer as the destructor does, and takes over the other.
  Producer& operator=(Producer&&) noexcept = default;
  /// Closes, and so may block as `close` does. While an exception unwinds the stack, it cancels the
  /// queued jobs without waiting for them.
  ~Producer() = default;

  /// Blocks until a slot is free, and returns it for filling. Otherwise it returns `timed_out`,
  /// `closed`, `owner_lost`, `collect_first` or `exhausted`.
  Maybe<Slot> acquire(Stream stream, Timeout timeout = forever);
  /// Acquires as above a slot with room for `bytes`. Above `slot_bytes` that memory is allocated,
  /// and the call also blocks while the budget has no room. Those who wait for it are served in
  /// turn. Throws `invalid_argument` if `bytes` exceeds the budget, and `out_of_memory` if the
  /// device has too little; the channel goes on in both cases.
  Maybe<Slot> acquire(Stream stream, std::size_t bytes, Timeout timeout = forever);
  /// Blocks until one slot is free, and returns up to `most` of them (at most `limits::batch`), or
  /// a status as `acquire` does. Throws `invalid_argument` if `most` is 0.
  Maybe<SlotBatch> acquire_batch(Stream stream, std::size_t most, Timeout timeout = forever);
  /// Acquires a batch as above, in which each slot has room for `bytes`. It blocks and throws as
  /// `acquire` does for the first slot, and takes as many more as there is memory for.
  Maybe<SlotBatch> acquire_batch(Stream stream, std::size_t most, std::size_t bytes,
                                 Timeout timeout = forever);
  /// Gives a slot or a result that you hold memory for `bytes`, and clears its descriptions.
  /// Nothing is copied. The earlier memory stays valid until the lease is handed on. Returns `ok`,
  /// or blocks, throws and fails as `acquire` does, and then leaves the slot as it was.
  [[nodiscard]] Status reallocate(const WriteView& slot, std::size_t bytes,
                                  Timeout timeout = forever);
  /// The same for the slot's `host_data`, which lets one job carry both GPU and host memory.
  [[nodiscard]] Status reallocate_host(const WriteView& slot, std::size_t bytes,
                                       Timeout timeout = forever);
  /// Returns whether any peer is waiting for memory, so that results should not be held for long.
  [[nodiscard]] bool memory_is_short() const;

  /// Queues the slot as a job, which a consumer gets when the work now on the lease's streams has
  /// finished. It does not wait for that work.
  ///
  /// Throws `misuse` if this producer has finished or begun to close, or if one of the streams is
  /// being captured into a graph; you then still hold the lease. If the owner has closed the
  /// channel, a client's job ends as cancelled or, on a channel without results, is refused in the
  /// same way.
  void submit(Slot&& slot);
  /// Submits a collected result's slot as a new job, as above. It blocks while the channel has
  /// `max_queued` jobs. Also throws `misuse` if the job was lost, as it then has no memory.
  void submit(Result&& result);
  /// Submits each slot as a job, behind one fence. It throws as for one slot.
  void submit(SlotBatch&& slots);
  /// Submits each result as a new job. It blocks and throws as for one result.
  void submit(ResultBatch&& results);

  /// Blocks until a job has ended, and returns its result. Otherwise it returns `timed_out`,
  /// `owner_lost`, `exhausted`, `overdue` (once, when jobs have passed their deadline), or `closed`
  /// (when this producer has finished or closed, and every result has been collected). Throws
  /// `misuse` if the channel has no results.
  Maybe<Result> collect(Stream stream, Timeout timeout = forever);
  /// Blocks until one job has ended, and returns up to `most` results (at most `limits::batch`).
  /// Its statuses and errors are those of `collect`, and `invalid_argument` if `most` is 0.
  Maybe<ResultBatch> collect_batch(Stream stream, std::size_t most, Timeout timeout = forever);

  /// Cancels this producer's jobs that have this tag and that no consumer has begun. Returns their
  /// number.
  std::size_t cancel(std::uint64_t tag);
  /// Returns whether a job of this producer with this tag is waiting for its first consumer.
  [[nodiscard]] bool is_queued(std::uint64_t tag) const;
  /// Declares that this producer will submit no more jobs. When every producer has finished and the
  /// queue is empty, consumers get `finished`.
  void finish();

  /// Blocks until the GPU work on every lease that this producer has ended has finished. Returns
  /// false if the time ran out first.
  bool flush(Timeout timeout = forever);
  /// Blocks until this producer's jobs have ended or, for an owner, until all producers' jobs have.
  /// Returns `ok`, `timed_out`, `closed` or `owner_lost`.
  Status drain(Timeout timeout);
  /// Refuses new jobs, blocks for up to the `drain_timeout` option while jobs are unfinished, and
  /// then cancels those that are still queued. Returns the number that it cancelled. An owner also
  /// ends the channel for its peers and gives up the name. Results can still be collected
  /// afterwards.
  std::size_t close();
  /// Closes as above, but blocks for up to this `drain_timeout`.
  std::size_t close(Timeout drain_timeout);
  /// Gives up the channel now, and may block, as the destructor does. Unlike that, it is safe while
  /// other threads are waiting: their waits return `closed`, and the last to return does the
  /// closing. Afterwards, calls that can return a Status return `closed`, `close` returns 0, and
  /// the others throw `closed`.
  void leave() noexcept;

  /// Returns whether it can still submit: it has not finished, and the channel has not ended.
  [[nodiscard]] bool is_open() const;
  /// Returns a descriptor for `poll` or `epoll` that is readable while `collect` would not block.
  /// On a channel without results it is `acquire_fileno`. Do not read or close it; it lasts until
  /// this object is destroyed. The first call starts a thread.
  [[nodiscard]] int fileno();
  /// The same for `acquire`. Another producer may still be quicker, and a size may have to wait for
  /// the budget, so acquire with a timeout of zero.
  [[nodiscard]] int acquire_fileno();
  /// Makes the calls that are waiting for a slot, memory, a result, peers or
  /// `drain` return `interrupted` within 25 ms,
  /// or if there is none the next such call, even if it need not wait. It is safe in a signal
  /// handler and in any thread.
  void interrupt() const noexcept;
  /// Returns whether there is an interrupt that no call has reported, and counts it as reported.
  [[nodiscard]] bool take_interrupt() const;

  /// Blocks until `count` consumers or subscribers have begun to receive. Returns false if the time
  /// runs out or the channel ends first. Throws `invalid_argument` if the channel cannot have that
  /// many peers.
  bool wait_for_consumers(std::size_t count, Timeout timeout = forever);
  /// Blocks until `count` producers are attached, counting this one. It returns and throws as
  /// `wait_for_consumers` does.
  bool wait_for_producers(std::size_t count, Timeout timeout = forever);
  /// Returns how many consumers or subscribers have begun to receive, and have not left or died.
  [[nodiscard]] std::size_t consumers() const;
  /// Returns how many jobs were submitted and not yet collected, or 0 if the channel has no
  /// results.
  [[nodiscard]] std::size_t outstanding() const;
  /// Returns how many slots cannot be reused only because views of this producer's SharedLease
  /// objects are still alive.
  [[nodiscard]] std::size_t viewed() const;
  /// Returns the channel's `max_queued` option.
  [[nodiscard]] std::size_t max_queued() const;
  /// Returns the unfinished jobs that are past their deadline.
  [[nodiscard]] std::vector<OverdueJob> overdue() const;
  /// Returns the constant of this name. Throws `invalid_argument` if there is none.
  [[nodiscard]] Constant constant(std::string_view name) const;
  /// Returns a snapshot of the channel.
  [[nodiscard]] ChannelStatus status() const;
  /// Returns the GPU to work on, as `Reader::device` does.
  [[nodiscard]] int device() const;

 private:
  friend SharedLease;

  explicit Producer(const std::shared_ptr<detail::Sender>& sender);
  [[nodiscard]] detail::Endpoint<detail::Sender>& endpoint() const;
  [[nodiscard]] std::shared_ptr<detail::Sender> sender() const;

  std::shared_ptr<detail::Endpoint<detail::Sender>> endpoint_;
  bool has_results_;
};

}  // namespace baton

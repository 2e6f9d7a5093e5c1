#pragma once

#include <baton/lease.hpp>
#include <baton/options.hpp>
#include <baton/status.hpp>
#include <baton/wait.hpp>
#include <memory>
#include <string_view>

namespace baton {

namespace detail {
class Receiver;
}

/// The calls that Consumer and Subscriber have in common. None blocks unless it says so.
///
/// A reader leaves its channel when it, its leases and its constants have all been destroyed.
/// Destroying the last of them blocks, for a limited time, until the reader's GPU work has
/// finished.
class Reader {
 public:
  /// Takes over the other's place in the channel.
  Reader(Reader&&) noexcept = default;
  /// Leaves the channel as destruction does, and takes over the other's place.
  Reader& operator=(Reader&&) noexcept = default;

  /// Returns the constant of this name. Throws `invalid_argument` if there is none, and `misuse` if
  /// the channel has ended and its pool has been unmapped.
  [[nodiscard]] Constant constant(std::string_view name) const;
  /// Returns whether the channel has a constant of this name.
  [[nodiscard]] bool has_constant(std::string_view name) const;
  /// Blocks until the GPU work on every lease that this reader has ended has finished. Returns
  /// false if the time ran out first.
  bool flush(Timeout timeout = forever);
  /// Returns a snapshot of the channel.
  [[nodiscard]] ChannelStatus status() const;
  /// Counts the whole channel's slots by state. It is much cheaper than `status`.
  [[nodiscard]] SlotCounts slots() const;
  /// Returns the channel's back end, which is never `automatic`.
  [[nodiscard]] Backend backend() const;
  /// Returns the GPU to work on, as this process numbers it, or -1 for a host channel that is not
  /// pinned. If the attaching thread had not chosen a device, this became its current one.
  [[nodiscard]] int device() const;

  /// Returns a descriptor for `poll` or `epoll` that is readable while `receive` would not block.
  /// Another consumer may still be quicker, so receive with a timeout of zero. Do not read or close
  /// it; it lasts until this object is destroyed. The first call starts a thread.
  [[nodiscard]] int fileno();
  /// Makes the calls that are waiting for a job or for memory return `interrupted` within 25 ms,
  /// or if there is none the next such call, even if it need not wait. It is safe in a signal
  /// handler and in any thread.
  void interrupt() const noexcept;
  /// Returns whether there is an interrupt that no call has reported, and counts it as reported.
  [[nodiscard]] bool take_interrupt() const;

  /// Returns how many slots cannot be reused only because views of this reader's SharedLease
  /// objects are still alive.
  [[nodiscard]] std::size_t viewed() const;
  /// Leaves the channel now, and may block, as destruction does. Unlike that, it is safe while
  /// other threads are waiting: their waits return `closed`. Afterwards `receive` returns `closed`,
  /// and other calls throw it.
  void leave() noexcept;

  /// For the library's own use.
  explicit Reader(std::shared_ptr<detail::Endpoint<detail::Receiver>> endpoint);

 protected:
  ~Reader() = default;
  [[nodiscard]] detail::Endpoint<detail::Receiver>& endpoint() const;
  [[nodiscard]] std::shared_ptr<detail::Receiver> receiver() const;
  Maybe<detail::RawLease> take(Stream stream, std::size_t most, Timeout timeout,
                               Timeout linger = {});

 private:
  friend SharedLease;

  std::shared_ptr<detail::Endpoint<detail::Receiver>> endpoint_;
};

/// Takes jobs from a channel, and works on them in place.
///
/// A call does not block unless it says so. `receive` blocks the calling thread, never a stream,
/// and returns a job only when all earlier GPU work on it has finished. Its `stream` is the one on
/// which you will work on the job.
///
/// Any thread may make any call, but none may be using the object while it is moved or destroyed.
class Consumer : public Reader {
 public:
  /// Blocks until the channel exists, and attaches to it. Throws `timed_out` if no owner answers in
  /// time, `channel_full` if there is no room for another peer, and `incompatible` if this process
  /// cannot use the channel.
  explicit Consumer(std::string_view name, const ConsumerOptions& options = {},
                    Timeout timeout = forever);
  /// Attaches as the constructor does, but returns `timed_out` instead of throwing it.
  static Maybe<Consumer> attach(std::string_view name, const ConsumerOptions& options,
                                Timeout timeout);

  /// Blocks until a job is ready, and returns it. Otherwise it returns `timed_out`, `finished`
  /// (once each time the work ends), `lost`, `exhausted`, `interrupted`, `closed` or `owner_lost`.
  /// After the last two, the pool is unmapped as soon as no lease or constant needs it.
  Maybe<Job> receive(Stream stream, Timeout timeout = forever);
  /// Blocks for up to `timeout` for one job, and then for up to `linger` for `most` of them (at
  /// most `limits::batch`). Returns those that are ready, or a status as `receive` does. Throws
  /// `invalid_argument` if `most` is 0.
  Maybe<JobBatch> receive_batch(Stream stream, std::size_t most = limits::batch,
                                Timeout timeout = forever, Timeout linger = Timeout::zero());
  /// Takes one queued job out of turn: the one whose slot has this `index`, if it has this tag. It
  /// blocks while the job's earlier GPU work runs, and while another consumer holds the job and so
  /// may requeue it. Returns `lost` if there is no such job, or else a status as `receive` does.
  Maybe<Job> claim(Stream stream, std::size_t index, std::uint64_t tag, Timeout timeout = forever);
  /// Returns the jobs as one `[N, ...]` tensor, which is valid until they are completed. Throws
  /// `invalid_argument` unless they are all described alike.
  ///
  /// If the slots are not adjacent, they are copied together on the batch's first stream.
  /// Completing the batch then writes back what you changed in the copy, and keeps what you wrote
  /// straight to the jobs.
  Stacked stack(JobBatch& jobs);

  /// Passes the job to the next stage or to its producer, which gets it when the work now on the
  /// lease's streams has finished. It does not wait for that work. Throws `misuse` if one of the
  /// streams is being captured into a graph; you then still hold the lease.
  void complete(Job&& job);
  /// Completes every job of the batch, behind one fence. It throws as for one job.
  void complete(JobBatch&& jobs);
  /// Completes the jobs as `complete` does, and returns a Kept that lets you go on reading them.
  [[nodiscard]] Kept complete_and_keep(JobBatch&& jobs);
  /// Gives a job that you hold new memory of `bytes` for its result, and clears its descriptions.
  /// Nothing is copied: take the input's address first, and it stays valid until the job is
  /// completed. The job is no longer repeatable.
  ///
  /// Blocks while the budget has no room. Returns `ok`, `timed_out`, `closed` or `owner_lost`.
  /// Throws `invalid_argument` if `bytes` exceeds the budget, and `out_of_memory` if the device has
  /// too little. Unless it returns `ok`, the job is as it was.
  [[nodiscard]] Status reallocate(const JobView& job, std::size_t bytes, Timeout timeout = forever);
  /// The same for the job's `host_data`.
  [[nodiscard]] Status reallocate_host(const JobView& job, std::size_t bytes,
                                       Timeout timeout = forever);
  /// Returns the jobs to the head of the queue as they are, for any consumer to receive again. It
  /// throws as `complete` does.
  void requeue(JobBatch&& jobs);
  /// Ends the job as failed, skipping any later stage. Its producer gets the `message`. It throws
  /// as `complete` does.
  void fail(Job&& job, std::string_view message);

 private:
  using Reader::Reader;
};

}  // namespace baton

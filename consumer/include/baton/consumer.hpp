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

/// What consumers and subscribers have in common. One leaves its channel when it, its leases and
/// its constants are gone and its GPU work has finished.
class Reader {
 public:
  Reader(Reader&&) noexcept = default;
  Reader& operator=(Reader&&) noexcept = default;

  /// Throws if there is no such constant, or once `receive` has seen the channel end.
  [[nodiscard]] Constant constant(std::string_view name) const;
  [[nodiscard]] bool has_constant(std::string_view name) const;
  /// Waits until the GPU work behind all that it has handed on has finished. False if it has not.
  bool flush(Timeout timeout = forever);
  [[nodiscard]] ChannelStatus status() const;
  /// The slots of the whole channel by state: a cheap part of `status`.
  [[nodiscard]] SlotCounts slots() const;
  [[nodiscard]] Backend backend() const;
  /// The GPU to work on, as this process numbers it; -1 for a host channel that is not pinned. A
  /// thread that had chosen no device when it attached is left on this one.
  [[nodiscard]] int device() const;

  /// How many of its slots are held back only by the views of a SharedLease. Does not block.
  [[nodiscard]] std::size_t viewed() const;
  /// Leaves the channel now, as destruction would. Other threads' waits end with `closed`.
  /// Afterwards `receive` gives `closed`, and other calls throw it.
  void leave() noexcept;

  /// For the library's own use.
  explicit Reader(const std::shared_ptr<detail::Receiver>& receiver);

 protected:
  ~Reader() = default;
  [[nodiscard]] std::shared_ptr<detail::Receiver> receiver() const;
  Maybe<detail::RawLease> take(Stream stream, std::size_t most, Timeout timeout,
                               Timeout linger = {});

 private:
  friend SharedLease;

  [[nodiscard]] detail::Endpoint<detail::Receiver>& endpoint() const;

  std::shared_ptr<detail::Endpoint<detail::Receiver>> endpoint_;
};

/// Takes jobs from a channel and works on them in place.
///
/// Any thread may make any call at any time, except that moving and destroying need the only
/// reference. `receive` blocks the host, never a stream: it returns a job when all earlier work on
/// it has finished on the device. `stream` is the one that will work on the job.
class Consumer : public Reader {
 public:
  /// Waits for the channel to appear. Throws `timed_out` if it does not.
  explicit Consumer(std::string_view name, const ConsumerOptions& options = {},
                    Timeout timeout = forever);
  /// The same, with the timeout as a value.
  static Maybe<Consumer> attach(std::string_view name, const ConsumerOptions& options,
                                Timeout timeout);

  /// Waits for a job. Gives `timed_out`, `finished` (once for each end), `lost`, `closed` or
  /// `owner_lost` otherwise. After the last two the pool is unmapped as soon as no lease or
  /// constant needs it.
  Maybe<Job> receive(Stream stream, Timeout timeout = forever);
  /// Waits up to `timeout` for one job, then up to `linger` more for a full batch of `most` (at
  /// most `limits::batch`), and takes those that are ready.
  Maybe<JobBatch> receive_batch(Stream stream, std::size_t most = limits::batch,
                                Timeout timeout = forever, Timeout linger = Timeout::zero());
  /// The jobs as one tensor, which is good until they are completed. They must be described alike.
  /// If it is gathered, that happens on the batch's first stream, and completing writes back
  /// what was changed in it. Outputs that are written straight to the jobs stay.
  Stacked stack(JobBatch& jobs);

  /// Passes the job to the next stage or its producer, behind the work now on the lease's streams.
  /// Does not wait. Throws `misuse` while one of them is being captured into a graph; the lease
  /// then stays with the caller.
  void complete(Job&& job);
  void complete(JobBatch&& jobs);
  /// The same, for a consumer that goes on reading the jobs afterwards.
  [[nodiscard]] Kept complete_and_keep(JobBatch&& jobs);
  /// Returns the jobs to the head of the queue as they are, for any consumer to receive again.
  void requeue(JobBatch&& jobs);
  /// Returns the job as failed.
  void fail(Job&& job, std::string_view message);

 private:
  using Reader::Reader;
};

}  // namespace baton

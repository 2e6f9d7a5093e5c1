#pragma once

#include <baton/lease.hpp>
#include <baton/options.hpp>
#include <baton/wait.hpp>
#include <memory>
#include <string_view>

namespace baton {

namespace detail {
class Receiver;
}

/// Takes jobs from a channel and works on them in place.
///
/// Any thread may make any call at any time, except that moving and destroying need the only
/// reference. `receive` blocks the host, never a stream: it returns a job when the producer's work
/// on it has finished on the device. `stream` is the one that will work on the job.
class Consumer {
 public:
  /// Waits for the channel to appear. Throws `timed_out` if it does not.
  explicit Consumer(std::string_view name, const ConsumerOptions& options = {},
                    Timeout timeout = forever);
  /// The same, with the timeout as a value.
  static Maybe<Consumer> attach(std::string_view name, const ConsumerOptions& options,
                                Timeout timeout);
  Consumer(Consumer&&) noexcept;
  Consumer& operator=(Consumer&&) noexcept;
  /// Leaves the channel once its leases and constants are gone and its GPU work has finished.
  ~Consumer();

  /// Waits for a job. Gives `timed_out`, `closed` or `owner_lost` otherwise. After the last two
  /// the pool is unmapped as soon as no lease or constant refers to it.
  Maybe<Job> receive(Stream stream, Timeout timeout = forever);
  /// Waits for one job, then takes up to `most` (at most `limits::batch`).
  Maybe<JobBatch> receive_batch(Stream stream, std::size_t most = limits::batch,
                                Timeout timeout = forever);

  /// Returns the job behind the work now on the lease's streams. Does not wait.
  void complete(Job&& job);
  void complete(JobBatch&& jobs);
  /// Returns the job as failed.
  void fail(Job&& job, std::string_view message);

  /// Throws if there is no such constant, or once `receive` has seen the channel end.
  [[nodiscard]] Constant constant(std::string_view name) const;
  [[nodiscard]] bool has_constant(std::string_view name) const;
  [[nodiscard]] Backend backend() const;
  /// The pool's GPU, as this process numbers it; -1 for a host channel. A thread that had chosen no
  /// device when it attached is left on this one.
  [[nodiscard]] int device() const;

 private:
  explicit Consumer(std::shared_ptr<detail::Receiver> receiver);
  [[nodiscard]] detail::Receiver& receiver() const;

  std::shared_ptr<detail::Receiver> receiver_;
};

}  // namespace baton

#pragma once

#include <baton/vector_add/workload.hpp>
#include <deque>
#include <functional>
#include <map>

namespace baton::vector_add {

/// A feeder's counts so far.
struct Progress {
  std::uint64_t started = 0;   ///< Distinct jobs submitted.
  std::uint64_t finished = 0;  ///< Those whose result has come back.
  std::uint64_t lost = 0;      ///< Times that a job was lost, and so submitted again.
  std::uint64_t failed = 0;
  bool cut_off = false;  ///< The channel ended under this producer.
  Seconds elapsed{};
  std::map<int, std::uint64_t> jobs_by_pid;
};

/// Keeps a channel full of jobs, and repeats those that are lost.
class Feeder {
 public:
  /// Its jobs are numbered from `first_job`, so that each producer's data is its own.
  Feeder(Producer& producer, Jobs& jobs, Stream stream, std::uint64_t first_job);

  /// Runs until the jobs or the time are used up, a result is bad or a stop signal comes, and then
  /// until the jobs in flight are back. Calls `on_progress` about ten times a second.
  Progress run(std::optional<Seconds> duration,
               const std::function<void(const Progress&)>& on_progress);

 private:
  [[nodiscard]] std::size_t new_jobs_allowed() const;
  /// Whether results may be filled with new jobs, instead of being freed.
  [[nodiscard]] bool may_refill() const;
  void feed_free_slots(Timeout timeout);
  [[nodiscard]] bool has_jobs_in_flight(bool more_to_come) const;
  /// Returns whether there were any.
  bool collect(Timeout timeout);
  void settle(ResultBatch results);
  void credit(const ResultBatch& results);
  template <class View>
  void tag(const Batch<View>& batch, std::uint64_t first_job);
  void report_overdue() const;

  Producer& producer_;
  Jobs& jobs_;
  Stream stream_;
  std::uint64_t first_job_;
  bool mixed_;
  bool broadcast_ = false;
  bool has_pool_ = false;
  Progress progress_;
  bool winding_down_ = false;
  std::deque<std::uint64_t> to_repeat_;
};

}  // namespace baton::vector_add

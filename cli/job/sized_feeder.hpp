#pragma once

#include <baton/vector_add/feeder.hpp>

#include "cli/job/sized_jobs.hpp"

namespace baton::cli {

/// Does for SizedJobs what `vector_add::Feeder` does for jobs that fit a fixed pool. It never
/// submits a result again, so that every job's memory is allocated.
class SizedFeeder {
 public:
  /// Its jobs are numbered from `first_job`. Without a `count` there is no end to them.
  SizedFeeder(Producer& producer, SizedJobs& jobs, Stream stream, std::uint64_t first_job,
              std::optional<std::uint64_t> count)
      : producer_{producer},
        jobs_{jobs},
        stream_{stream},
        first_job_{first_job},
        count_{count},
        broadcast_{producer.status().broadcast} {}

  /// Runs as `vector_add::Feeder::run` does.
  vector_add::Progress run(std::optional<vector_add::Seconds> duration,
                           const std::function<void(const vector_add::Progress&)>& on_progress);

 private:
  /// Each of these two returns whether it moved a job.
  bool send(Timeout timeout);
  bool collect(Timeout timeout);
  void settle(const Result& result);

  Producer& producer_;
  SizedJobs& jobs_;
  Stream stream_;
  std::uint64_t first_job_;
  std::optional<std::uint64_t> count_;
  bool broadcast_;
  vector_add::Progress progress_;
  std::deque<std::uint64_t> to_repeat_;
};

}  // namespace baton::cli

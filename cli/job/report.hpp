#pragma once

#include <baton/status.hpp>
#include <baton/vector_add/feeder.hpp>
#include <optional>

#include "cli/job/one_sum.hpp"

namespace baton::cli {

/// What a producer has to tell at its end.
struct Report {
  std::string device;  ///< "host", or the GPU's name.
  TensorInfo job;
  std::optional<double> mean_job_bytes;  ///< Set if sizes vary, when `job` is the largest.
  vector_add::Progress progress;
  ChannelStatus channel;
  std::uint64_t checked = 0;
  std::uint64_t wrong = 0;
  std::size_t producers = 1;
  std::optional<std::string>
      output;  ///< Set for a sum of files, whose jobs have nothing to be checked against.
  std::optional<OneSum> one_sum;
};

void print_text(const Report& report);
void print_json(const Report& report);

/// A bar on stderr, if that is a terminal.
class ProgressBar {
 public:
  ProgressBar(std::optional<std::uint64_t> jobs, std::optional<vector_add::Seconds> duration)
      : jobs_{jobs}, duration_{duration} {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(const vector_add::Progress& progress);

 private:
  std::optional<std::uint64_t> jobs_;
  std::optional<vector_add::Seconds> duration_;
  bool shown_ = false;
};

}  // namespace baton::cli

#pragma once

#include <baton/lease.hpp>
#include <baton/vector_add/checker.hpp>
#include <vector>

namespace baton::cli {

/// Generated vector-add jobs that each get memory of their own size, with every element checked.
///
/// A job that is as long as the channel's constant B adds that. A shorter one carries the start of
/// B as a second row, which is the other form that consumers take.
class SizedJobs {
 public:
  /// If `mixed`, the lengths are log-uniform from 1 to that of B, and the same in every run.
  SizedJobs(const vector_add::Place& place, Stream stream, Constant addend, std::size_t stages,
            bool mixed);

  /// The memory that the largest job needs.
  [[nodiscard]] std::size_t most_bytes() const;
  /// The memory that this job needs.
  [[nodiscard]] std::size_t bytes(std::uint64_t job) const { return size_for(job).tensor.bytes(); }
  /// Describes, tags and fills the slot.
  void fill(const WriteView& slot, std::uint64_t job);
  void check(const ResultView& result);

  /// The mean size of the arrays that were filled, without any second row.
  [[nodiscard]] double mean_bytes() const;
  /// Cheap, and may lag behind the stream.
  [[nodiscard]] bool has_seen_wrong() const;
  /// Waits for the stream.
  std::uint64_t count_wrong_jobs();

 private:
  struct Size {
    TensorInfo tensor;
    std::size_t row_bytes;
    std::unique_ptr<vector_add::Checker> checker;
  };

  [[nodiscard]] const Size& size_for(std::uint64_t job) const {
    return sizes_[job % sizes_.size()];
  }

  vector_add::Place place_;
  Stream stream_;
  Constant addend_;
  std::uint8_t adds_;
  std::vector<Size> sizes_;
  std::uint64_t filled_jobs_ = 0;
  std::uint64_t filled_bytes_ = 0;
};

}  // namespace baton::cli

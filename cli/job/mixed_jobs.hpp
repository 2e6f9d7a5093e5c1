#pragma once

#include <baton/vector_add/checker.hpp>
#include <baton/vector_add/workload.hpp>
#include <vector>

namespace baton::cli {

/// Generated vector-add jobs that each get memory of their own size, with every element checked.
///
/// A job that is as long as the channel's constant B adds that. A shorter one carries the start of
/// B as a second row, which is the other form that consumers take.
class MixedJobs final : public vector_add::Jobs {
 public:
  /// The lengths are log-uniform from 1 to that of B, and the same in every run.
  MixedJobs(const vector_add::Place& place, Stream stream, Constant addend,
            std::optional<std::uint64_t> count, std::size_t stages);

  [[nodiscard]] std::optional<std::uint64_t> job_count() const override { return count_; }
  [[nodiscard]] std::size_t bytes_of(std::uint64_t job) const override {
    return size_for(job).tensor.bytes();
  }
  [[nodiscard]] bool has_mixed_sizes() const override { return true; }
  void fill(const SlotBatch& slots, std::uint64_t first_job) override;
  void absorb(const ResultBatch& results) override;
  void absorb_and_refill(const ResultBatch& results, std::uint64_t first_job) override;
  [[nodiscard]] bool has_seen_wrong() const override;
  std::uint64_t count_wrong_jobs() override;

  /// The memory that the largest job needs.
  [[nodiscard]] std::size_t most_bytes() const;
  /// The mean size of the arrays that were filled, without any second row.
  [[nodiscard]] double mean_bytes() const;

 private:
  struct Size {
    TensorInfo tensor;
    std::size_t row_bytes;
    std::unique_ptr<vector_add::Checker> checker;
  };

  [[nodiscard]] const Size& size_for(std::uint64_t job) const {
    return sizes_[job % sizes_.size()];
  }
  void fill(const WriteView& slot, std::uint64_t job);

  vector_add::Place place_;
  Stream stream_;
  Constant addend_;
  std::optional<std::uint64_t> count_;
  std::uint8_t adds_;
  std::vector<Size> sizes_;
  std::uint64_t filled_jobs_ = 0;
  std::uint64_t filled_bytes_ = 0;
};

}  // namespace baton::cli

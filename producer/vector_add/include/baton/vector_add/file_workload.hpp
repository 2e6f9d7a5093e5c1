#pragma once

#include <baton/vector_add/npy/operands.hpp>
#include <baton/vector_add/workload.hpp>

namespace baton::vector_add {

/// The sum of two arrays on disk. Each job is one box of A and the same box of B.
class FileWorkload final : public Workload {
 public:
  FileWorkload(Backend backend, StreamContext& context, npy::Operands& operands,
               npy::OutputFile& output, std::size_t job_elements);

  void shape_channel(ChannelOptions& options) override { options.slot_bytes = 2 * row_bytes_; }
  [[nodiscard]] std::optional<std::uint64_t> job_count() const override { return tiling_.count(); }
  [[nodiscard]] std::size_t bytes_of(std::uint64_t /*job*/) const override {
    return 2 * row_bytes_;
  }
  [[nodiscard]] TensorInfo job_tensor() const override;

  void fill(const SlotBatch& slots, std::uint64_t first_job) override;
  void absorb(const ResultBatch& results) override;
  void absorb_and_refill(const ResultBatch& results, std::uint64_t first_job) override;

 private:
  void load(const WriteView& slot, std::uint64_t job);
  void store(const ResultView& result);

  StreamContext& context_;
  npy::Operands& operands_;
  npy::OutputFile& output_;
  DType dtype_;
  npy::Tiling tiling_;
  std::size_t row_elements_;
  std::size_t row_bytes_;
  std::shared_ptr<std::byte> staging_;  ///< Null on the host, where files are read into the slot.
};

}  // namespace baton::vector_add

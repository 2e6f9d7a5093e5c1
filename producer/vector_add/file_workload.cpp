#include <baton/support/align.hpp>
#include <baton/vector_add/file_workload.hpp>

namespace baton::vector_add {

FileWorkload::FileWorkload(Backend backend, StreamContext& context, npy::Operands& operands,
                           npy::OutputFile& output, std::size_t job_elements)
    : context_{context},
      operands_{operands},
      output_{output},
      dtype_{operands.result().dtype},
      tiling_{operands.walk_shape(), job_elements},
      row_elements_{tiling_.count() == 0 ? 1 : tiling_.box(0).elements()},
      row_bytes_{support::round_up(row_elements_ * size_of(dtype_), limits::slot_alignment)},
      staging_{backend == Backend::host ? nullptr : context.allocate_staging(2 * row_bytes_)} {}

TensorInfo FileWorkload::job_tensor() const {
  return {dtype_, {static_cast<std::int64_t>(row_elements_)}};
}

void FileWorkload::fill(const SlotBatch& slots, std::uint64_t first_job) {
  for (const WriteView slot : slots) {
    load(slot, first_job++);
  }
}

void FileWorkload::absorb(const ResultBatch& results) {
  for (const ResultView result : results) {
    store(result);
  }
}

void FileWorkload::absorb_and_refill(const ResultBatch& results, std::uint64_t first_job) {
  for (const ResultView result : results) {
    store(result);
    load(result, first_job++);
  }
}

void FileWorkload::load(const WriteView& slot, std::uint64_t job) {
  const npy::Box box = tiling_.box(job);
  const TensorInfo rows{dtype_,
                        {2, static_cast<std::int64_t>(box.elements())},
                        {static_cast<std::int64_t>(row_bytes_ / size_of(dtype_)), 1}};
  slot.describe(rows);
  std::byte* const host = staging_ ? staging_.get() : slot.data<std::byte>();
  operands_.read(0, box, host);
  operands_.read(1, box, host + row_bytes_);
  if (staging_) {
    context_.copy(slot.data(), host, rows.bytes());
  }
}

void FileWorkload::store(const ResultView& result) {
  const npy::Box box = tiling_.box(result.tag());
  const std::size_t size = size_of(dtype_);
  const std::byte* const host = staging_ ? staging_.get() : result.data<std::byte>();
  if (staging_) {
    context_.copy(staging_.get(), result.data(), box.elements() * size);
  }
  npy::for_each_run(tiling_.shape(), box,
                    [&](std::size_t in_file, std::size_t in_box, std::size_t length) {
                      output_.write(in_file, length, host + in_box * size);
                    });
}

}  // namespace baton::vector_add

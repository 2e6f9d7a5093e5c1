#include "cli/job/mixed_jobs.hpp"

#include <algorithm>
#include <baton/support/align.hpp>
#include <baton/support/fail.hpp>
#include <cmath>
#include <cstring>
#include <random>

namespace baton::cli {

namespace {

/// A checker serves one length, so jobs take their turns at a list of lengths.
constexpr std::size_t mixed_lengths = 256;
/// What the add kernel needs of the distance between two rows.
constexpr std::size_t row_alignment = 16;

/// The longest comes first, so that even a short run has it.
std::vector<std::int64_t> draw_lengths(std::int64_t longest) {
  std::vector<std::int64_t> lengths{longest};
  std::mt19937_64 random{1};  // Every run has the same lengths.
  std::uniform_real_distribution<double> share;
  while (lengths.size() < mixed_lengths) {
    lengths.push_back(std::llround(std::pow(longest, share(random))));
  }
  return lengths;
}

TensorInfo two_rows(DType dtype, std::int64_t length) {
  const std::size_t stride =
      support::round_up(static_cast<std::size_t>(length), row_alignment / size_of(dtype));
  return {dtype, {2, length}, {static_cast<std::int64_t>(stride), 1}};
}

SlotTable table_of(const SlotView& slot) { return {slot.data<char>(), 0, 1, {}}; }

}  // namespace

MixedJobs::MixedJobs(const vector_add::Place& place, Stream stream, Constant addend,
                     std::optional<std::uint64_t> count, std::size_t stages)
    : place_{place},
      stream_{stream},
      addend_{std::move(addend)},
      count_{count},
      adds_{static_cast<std::uint8_t>(stages)} {
  const TensorInfo& whole = addend_.tensor();
  const auto longest = static_cast<std::int64_t>(whole.elements());
  for (const std::int64_t length : draw_lengths(longest)) {
    const TensorInfo row{whole.dtype(), {length}};
    sizes_.push_back({length == longest ? row : two_rows(row.dtype(), length), row.bytes(),
                      vector_add::Checker::make(place.backend, stream, row)});
  }
}

std::size_t MixedJobs::most_bytes() const {
  return std::ranges::max_element(sizes_, {}, [](const Size& size) { return size.tensor.bytes(); })
      ->tensor.bytes();
}

void MixedJobs::fill(const WriteView& slot, std::uint64_t job) {
  const Size& size = size_for(job);
  slot.describe(size.tensor);
  size.checker->run({table_of(slot), {}, static_cast<std::uint32_t>(job), false, true});
  if (const std::size_t second_row = size.tensor.bytes() - size.row_bytes; second_row != 0) {
    char* const target = slot.data<char>() + second_row;
    if (place_.backend == Backend::host) {
      std::memcpy(target, addend_.data(), size.row_bytes);
    } else {
      copy_async(target, addend_.data(), size.row_bytes, place_.device, stream_);
    }
  }
  ++filled_jobs_;
  filled_bytes_ += size.row_bytes;
}

void MixedJobs::fill(const SlotBatch& slots, std::uint64_t first_job) {
  for (const WriteView slot : slots) {
    fill(slot, first_job++);
  }
}

void MixedJobs::absorb(const ResultBatch& results) {
  for (const ResultView result : results) {
    const auto job = static_cast<std::uint32_t>(result.tag());
    size_for(result.tag()).checker->run({table_of(result), {job}, 0, true, false, adds_});
  }
}

void MixedJobs::absorb_and_refill(const ResultBatch& /*results*/, std::uint64_t /*first_job*/) {
  support::fail(ErrorCode::misuse, "a job of mixed size needs memory of its own");
}

double MixedJobs::mean_bytes() const {
  return static_cast<double>(filled_bytes_) /
         static_cast<double>(std::max<std::uint64_t>(filled_jobs_, 1));
}

bool MixedJobs::has_seen_wrong() const {
  return std::ranges::any_of(sizes_,
                             [](const Size& size) { return size.checker->has_seen_wrong(); });
}

std::uint64_t MixedJobs::count_wrong_jobs() {
  std::uint64_t wrong = 0;
  for (const Size& size : sizes_) {
    wrong += size.checker->count_wrong_jobs();
  }
  return wrong;
}

}  // namespace baton::cli

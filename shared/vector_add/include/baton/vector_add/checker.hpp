#pragma once

#include <baton/slot_table.hpp>
#include <baton/tensor.hpp>
#include <baton/vector_add/pattern.hpp>
#include <baton/vector_add/stream_context.hpp>
#include <bit>
#include <memory>

namespace baton::vector_add {

/// One pass over a batch. Job numbers are cut to 32 bits, which is enough to tell their data apart.
struct BatchPass {
  SlotTable slots;
  std::uint32_t checked_jobs[limits::batch];  // NOLINT(*-avoid-c-arrays): std::array is host-only
  std::uint32_t first_filled_job;
  bool check;
  bool fill;
  std::uint8_t adds = 1;

  [[nodiscard]] BATON_HOST_DEVICE Pass of(std::uint32_t position) const {
    return {checked_jobs[position], first_filled_job + position, check, fill, adds};
  }
};

/// A pass that checks the jobs of a batch, whose tags are their numbers.
template <class Jobs>
BatchPass checking(const Jobs& jobs, std::size_t adds) {
  // One kernel checks and fills, so it takes a writable table. This pass only reads.
  BatchPass pass{std::bit_cast<SlotTable>(jobs.table()), {}, 0, true, false,
                 static_cast<std::uint8_t>(adds)};
  std::uint32_t* checked = pass.checked_jobs;
  for (const auto job : jobs) {
    *checked++ = static_cast<std::uint32_t>(job.tag());
  }
  return pass;
}

/// Fills jobs with their pattern and checks every element of their results, where the memory is.
class Checker {
 public:
  static std::unique_ptr<Checker> make(Backend backend, Stream stream, const TensorInfo& job);
  virtual ~Checker() = default;

  virtual void run(const BatchPass& pass) = 0;
  /// Cheap, and may lag behind the stream.
  [[nodiscard]] virtual bool has_seen_wrong() const = 0;
  /// Waits for the stream.
  virtual std::uint64_t count_wrong_jobs() = 0;
};

std::unique_ptr<Checker> make_gpu_checker(Stream stream, const TensorInfo& job);

}  // namespace baton::vector_add

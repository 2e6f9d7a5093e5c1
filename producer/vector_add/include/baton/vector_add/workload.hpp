#pragma once

#include <baton/producer.hpp>
#include <baton/vector_add/stream_context.hpp>
#include <optional>

namespace baton::vector_add {

/// What a producer's jobs hold, and what becomes of their results.
class Jobs {
 public:
  virtual ~Jobs() = default;

  /// How many jobs there are, if that is fixed.
  [[nodiscard]] virtual std::optional<std::uint64_t> job_count() const = 0;
  /// The memory that this job needs.
  [[nodiscard]] virtual std::size_t bytes_of(std::uint64_t job) const = 0;
  /// Whether jobs differ in size. Each is then acquired by itself, and no result is refilled.
  [[nodiscard]] virtual bool has_mixed_sizes() const { return false; }

  // Each batch is tagged with its jobs' numbers. New jobs are numbered from `first_job` on.
  virtual void fill(const SlotBatch& slots, std::uint64_t first_job) = 0;
  virtual void absorb(const ResultBatch& results) = 0;
  virtual void absorb_and_refill(const ResultBatch& results, std::uint64_t first_job) = 0;

  [[nodiscard]] virtual bool has_seen_wrong() const { return false; }
  /// Waits until every result is absorbed, and returns how many were wrong.
  virtual std::uint64_t count_wrong_jobs() { return 0; }
};

/// Jobs of one size, and the channel that they need.
class Workload : public Jobs {
 public:
  /// Sets the channel's slot size and constants. They must stay valid until `channel_is_open`.
  virtual void shape_channel(ChannelOptions& options) = 0;
  virtual void channel_is_open() {}
  /// The size of the array that one job adds to.
  [[nodiscard]] virtual TensorInfo job_tensor() const = 0;
};

/// Generated jobs, each different, with every element of every result checked.
std::unique_ptr<Workload> make_checked_workload(Backend backend, StreamContext& context,
                                                const TensorInfo& job,
                                                std::optional<std::uint64_t> jobs,
                                                std::size_t stages = 1);

}  // namespace baton::vector_add

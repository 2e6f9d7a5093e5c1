#include <baton/vector_add/checker.hpp>
#include <baton/vector_add/workload.hpp>

namespace baton::vector_add {

namespace {

class CheckedWorkload final : public Workload {
 public:
  CheckedWorkload(Backend backend, StreamContext& context, const TensorInfo& job,
                  std::optional<std::uint64_t> jobs, std::size_t stages)
      : job_{job},
        jobs_{jobs},
        stages_{stages},
        checker_{Checker::make(backend, context.stream(), job)} {}

  void shape_channel(ChannelOptions& options) override {
    addend_ = with_element_type(job_.dtype(), [&]<class T>(T) {
      const auto values = std::make_shared<std::vector<T>>(make_addend<T>(job_.elements()));
      return std::shared_ptr<const void>{values, values->data()};
    });
    options.slot_bytes = bytes_;
    options.constants = {{addend_name, job_, addend_.get()}};
  }

  void channel_is_open() override { addend_.reset(); }
  [[nodiscard]] std::optional<std::uint64_t> job_count() const override { return jobs_; }
  [[nodiscard]] std::size_t bytes_of(std::uint64_t /*job*/) const override { return bytes_; }
  [[nodiscard]] TensorInfo job_tensor() const override { return job_; }

  void fill(const SlotBatch& slots, std::uint64_t first_job) override {
    for (const WriteView slot : slots) {
      slot.describe(job_);
    }
    checker_->run({slots.table(), {}, static_cast<std::uint32_t>(first_job), false, true});
  }

  void absorb(const ResultBatch& results) override { check(results, 0, false); }

  void absorb_and_refill(const ResultBatch& results, std::uint64_t first_job) override {
    check(results, first_job, true);
  }

  [[nodiscard]] bool has_seen_wrong() const override { return checker_->has_seen_wrong(); }
  std::uint64_t count_wrong_jobs() override { return checker_->count_wrong_jobs(); }

 private:
  void check(const ResultBatch& results, std::uint64_t first_job, bool fill) {
    BatchPass pass = checking(results, stages_);
    pass.first_filled_job = static_cast<std::uint32_t>(first_job);
    pass.fill = fill;
    checker_->run(pass);
  }

  TensorInfo job_;
  std::size_t bytes_ = job_.bytes();
  std::optional<std::uint64_t> jobs_;
  std::size_t stages_;
  std::unique_ptr<Checker> checker_;
  std::shared_ptr<const void> addend_;
};

}  // namespace

std::unique_ptr<Workload> make_checked_workload(Backend backend, StreamContext& context,
                                                const TensorInfo& job,
                                                std::optional<std::uint64_t> jobs,
                                                std::size_t stages) {
  return std::make_unique<CheckedWorkload>(backend, context, job, jobs, stages);
}

}  // namespace baton::vector_add

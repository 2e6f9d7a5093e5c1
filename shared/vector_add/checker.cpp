#include <baton/vector_add/checker.hpp>

namespace baton::vector_add {

namespace {

/// The kind of pass is fixed at compile time, or the loop would not be vectorized.
template <class T, bool Fill, bool OneAdd>
bool pass_over(T* data, std::size_t elements, Pass pass) {
  pass.fill = Fill;
  pass.adds = OneAdd ? 1 : pass.adds;
  unsigned wrong = 0;
  for (std::size_t index = 0; index < elements; ++index) {
    wrong |= check_and_fill(data[index], fold(index), pass) ? 0U : 1U;
  }
  return wrong == 0;
}

template <class T>
bool pass_over(T* data, std::size_t elements, const Pass& pass) {
  if (pass.adds == 1 && pass.fill) {
    return pass_over<T, true, true>(data, elements, pass);
  }
  return (pass.fill ? pass_over<T, true, false> : pass_over<T, false, false>)(data, elements, pass);
}

class HostChecker final : public Checker {
 public:
  explicit HostChecker(const TensorInfo& job) : job_{job} {}

  void run(const BatchPass& pass) override {
    with_element_type(job_.dtype(), [&]<class T>(T) {
      for (std::uint32_t job = 0; job < pass.slots.count; ++job) {
        wrong_ += pass_over(pass.slots.data<T>(job), job_.elements(), pass.of(job)) ? 0 : 1;
      }
    });
  }

  [[nodiscard]] bool has_seen_wrong() const override { return wrong_ != 0; }
  std::uint64_t count_wrong_jobs() override { return wrong_; }

 private:
  TensorInfo job_;
  std::uint64_t wrong_ = 0;
};

}  // namespace

std::unique_ptr<Checker> Checker::make([[maybe_unused]] Backend backend,
                                       [[maybe_unused]] Stream stream, const TensorInfo& job) {
#if BATON_WITH_CUDA
  if (backend != Backend::host) {
    return make_gpu_checker(stream, job);
  }
#endif
  return std::make_unique<HostChecker>(job);
}

}  // namespace baton::vector_add

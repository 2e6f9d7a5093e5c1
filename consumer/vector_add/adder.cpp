#include <algorithm>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/elements.hpp>

namespace baton::vector_add {

namespace {

class HostAdder final : public Adder {
 public:
  void prepare(DType /*dtype*/) override {}

  void add(DType dtype, const Addition& addition) override {
    with_element_type(dtype, [&]<class T>(T) {
      for (std::size_t job = 0; job < addition.jobs.count; ++job) {
        T* data = addition.jobs.data<T>(job);
        std::transform(data, data + addition.elements, addition.addend_of<T>(job), data,
                       [](T a, T b) { return sum(a, b); });
      }
    });
  }
};

}  // namespace

std::unique_ptr<Adder> Adder::make([[maybe_unused]] Backend backend, [[maybe_unused]] Stream stream,
                                   [[maybe_unused]] const KernelChoice& kernel) {
#if BATON_WITH_CUDA
  if (backend != Backend::host) {
    return make_gpu_adder(stream, kernel);
  }
#endif
  return std::make_unique<HostAdder>();
}

}  // namespace baton::vector_add

#include "cli/job/one_sum.hpp"

#include <algorithm>
#include <baton/vector_add/pattern.hpp>

namespace baton::cli {

namespace {

using namespace vector_add;

Seconds median_time(StreamContext& clock, const std::function<void()>& work) {
  std::array<Seconds, 5> times{};
  work();
  std::ranges::generate(times, [&] { return clock.time(work); });
  std::ranges::sort(times);
  return times[times.size() / 2];
}

Addition one_job(void* a, const void* b, std::size_t elements) {
  return {{static_cast<char*>(a), 0, 1, {}}, elements, b, 0};
}

}  // namespace

OneSum time_one_sum(Backend backend, StreamContext& context, const TensorInfo& job,
                    const KernelChoice& kernel) {
  return with_element_type(job.dtype(), [&]<class T>(T) {
    const std::size_t elements = std::min(job.elements(), std::size_t{1} << 24);
    const std::vector<T> b = make_addend<T>(elements);
    std::vector<T> a = b;
    const auto wall = StreamContext::open({Backend::host});
    const auto cpu = Adder::make(Backend::host, nullptr, {});
    OneSum sum{
        elements,
        median_time(*wall, [&] { cpu->add(job.dtype(), one_job(a.data(), b.data(), elements)); }),
        std::nullopt};
    if (backend == Backend::host) {
      return sum;
    }
    const std::size_t bytes = elements * sizeof(T);
    const auto gpu = Adder::make(backend, context.stream(), kernel);
    const auto gpu_a = context.allocate(bytes);
    const auto gpu_b = context.allocate(bytes);
    const auto add = [&] { gpu->add(job.dtype(), one_job(gpu_a.get(), gpu_b.get(), elements)); };
    const Seconds with_copies = median_time(*wall, [&] {
      context.copy(gpu_a.get(), a.data(), bytes);
      context.copy(gpu_b.get(), b.data(), bytes);
      add();
      context.copy(a.data(), gpu_a.get(), bytes);
    });
    sum.gpu = {median_time(context, add), with_copies};
    return sum;
  });
}

}  // namespace baton::cli

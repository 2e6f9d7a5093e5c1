// Times the add kernels alone, as bench/torch_add.py times PyTorch's. Prints GB/s as JSON.
#include <algorithm>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/pattern.hpp>
#include <iostream>
#include <map>
#include <utility>

using namespace baton;
using namespace baton::vector_add;

int main() try {
  constexpr std::size_t elements = std::size_t{1} << 26;
  constexpr std::size_t bytes = elements * sizeof(float);
  constexpr int launches = 20;
  const auto context = StreamContext::open({Backend::cuda_ipc});
  const auto a = context->allocate(bytes);
  const auto b = context->allocate(bytes);
  const auto values = make_addend<float>(elements);
  context->copy(a.get(), values.data(), bytes);
  context->copy(b.get(), values.data(), bytes);
  const Addition addition{{reinterpret_cast<char*>(a.get()), 0, 1, {}}, elements, b.get(), 0};

  using enum KernelForm;
  const char* separator = "{";
  for (const auto& [name, form] : std::map<std::string, KernelForm>{
           {"tuned", tuned}, {"one", one}, {"adjacent", adjacent}, {"sections", sections}}) {
    const auto adder = Adder::make(Backend::cuda_ipc, context->stream(), {form});
    std::array<Seconds, 11> times{};
    std::ranges::generate(times, [&, &kernel = *adder] {
      return context->time([&] {
        for (int launch = 0; launch < launches; ++launch) {
          kernel.add(DType::float32, addition);
        }
      });
    });
    std::ranges::sort(times);
    std::cout << std::exchange(separator, ", ") << '"' << name
              << "\": " << 3.0 * bytes * launches / times[times.size() / 2].count() / 1e9;
  }
  std::cout << "}\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

// Measures the GPU memory that eight workers need to share two versions of 4 GiB of weights.
// Prints MiB as JSON.
#include <baton/producer.hpp>
#include <baton/subscriber.hpp>
#include <baton/vector_add/stream_context.hpp>
#include <iostream>
#include <thread>

#include "bench/programs/processes.hpp"

using namespace baton;
using namespace baton::bench;
using namespace std::chrono_literals;

namespace {

constexpr std::size_t workers = 8;
constexpr std::int64_t tensors = 2048;
constexpr std::int64_t tensor_bytes = std::int64_t{2} << 20;

/// Holds every version, and reads from each tensor, until the channel closes.
void work(const std::string& name) {
  Subscriber subscriber{name, {}, 60s};
  const auto context = vector_add::StreamContext::open({Backend::cuda_ipc});
  std::vector<Sample> versions;
  while (auto version = subscriber.receive(context->stream(), 60s)) {
    char byte = 0;
    for (const NamedTensor& tensor : version->tensors()) {
      context->copy(&byte, version->data<char>() + tensor.offset, 1);
    }
    versions.push_back(*std::move(version));
  }
}

/// The memory that comes into use when the channel is made, and when its workers have joined.
std::pair<std::size_t, std::size_t> measure(const std::string& name, std::int64_t tensor_size) {
  const std::size_t at_start = available_memory(Backend::cuda_ipc);
  Producer trainer{name,
                   {.slots = 2,
                    .slot_bytes = static_cast<std::size_t>(tensors * tensor_size),
                    .broadcast = true,
                    .retain = true,
                    .description_bytes = tensors * 64,
                    .drain_timeout = 0s}};
  const std::size_t with_pool = available_memory(Backend::cuda_ipc);
  trainer.wait_for_consumers(workers, 60s);
  for (int version = 0; version < 2; ++version) {
    Slot slot = *trainer.acquire(nullptr, 60s);
    for (std::int64_t tensor = 0; tensor < tensors; ++tensor) {
      slot.add_tensor(std::to_string(tensor), {DType::uint8, {tensor_size}});
    }
    trainer.submit(std::move(slot));
  }
  std::this_thread::sleep_for(1s);
  for (const PeerStatus& worker : trainer.status().consumers) {
    if (worker.held_slots.size() != 2) {
      throw std::runtime_error{"a worker does not hold both versions"};
    }
  }
  return {(at_start - with_pool) >> 20, (with_pool - available_memory(Backend::cuda_ipc)) >> 20};
}

}  // namespace

int main(int argc, char** argv) {
  return run_main(argc, argv, [](const Words& words) {
    const std::string name = "bench-weights-" + std::to_string(getpid());
    start_children(workers, 60s, [&](std::size_t) { work(name); });
    // With an argument the weights are tiny, which shows what the workers' contexts alone take.
    const auto [pool, others] = measure(name, words.empty() ? tensor_bytes : 256);
    wait_for_children();
    std::cout << R"({"pool": )" << pool << R"(, "workers": )" << others << "}\n";
    return 0;
  });
}

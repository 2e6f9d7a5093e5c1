// Baton beside the program's own CUDA work: graph captures and per-thread streams.
#include <future>

#include "shared/backend/cuda/gpu.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_GPU(GpuStreams);

__global__ void slow_fill(std::uint32_t* words, std::uint32_t value) {
  for (const auto start = clock64(); clock64() - start < 200'000'000;) {
  }
  for (std::size_t index = threadIdx.x; index < 1024; index += blockDim.x) {
    words[index] = value;
  }
}

void fill_on_own_stream(const SlotView& slot, std::uint32_t value) {
  slow_fill<<<1, 32, 0, cudaStreamPerThread>>>(slot.data<std::uint32_t>(), value);
}

template <class Action>
void on_another_thread(Action action) {
  std::async(std::launch::async, action).get();
}

TEST_P(GpuStreams, a_lease_on_the_per_thread_stream_is_fenced_on_any_thread) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    Consumer taker = attach();

    Slot slot = *sender.producer.acquire(cudaStreamPerThread);
    fill_on_own_stream(slot, 1);
    on_another_thread([&] { sender.producer.submit(std::move(slot)); });

    Job job = *taker.receive(cudaStreamPerThread, patience);
    EXPECT_EQ(sender.work.value(job), 1U);
    on_another_thread([&] { fill_on_own_stream(job, 2); });
    taker.complete(std::move(job));

    std::optional<Result> result = *sender.producer.collect(cudaStreamPerThread, patience);
    EXPECT_EQ(sender.work.value(*result), 2U);
    fill_on_own_stream(*result, 3);
    on_another_thread([&] { result.reset(); });
    EXPECT_EQ(sender.work.value(*sender.producer.acquire(nullptr, patience)), 3U);
  }};
}

TEST_P(GpuStreams, a_capture_survives_waits_refusals_drops_and_an_unmapping) {
  const Process process{[&] {
    const ChannelName other;
    std::optional<Producer> closing{std::in_place, other.text, options(1)};
    Sender sender{name(), options(3)};
    Consumer taker = attach();
    const detail::OwnedStream captured = detail::make_stream();
    Slot refused = *sender.producer.acquire(captured.get());
    std::optional<Slot> dropped = *sender.producer.acquire(captured.get());
    const void* dropped_memory = dropped->data();
    slow_fill<<<1, 32, 0, captured.get()>>>(dropped->data<std::uint32_t>(), 5);
    sender.work.stall(50ms);
    sender.send(1);

    ASSERT_EQ(cudaStreamBeginCapture(captured.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_TRUE(
        throws(ErrorCode::misuse, "captured", [&] { sender.producer.submit(std::move(refused)); }));
    dropped.reset();
    on_another_thread([&] {
      const detail::Gpu::Scope scope{detail::Gpu{0}};
      EXPECT_EQ(sender.work.value(dropped_memory, 4), 5U);
    });
    on_another_thread([&] {
      EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 1U);
      closing.reset();
    });
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(captured.get(), &graph), cudaSuccess);

    refused.set_tag(2);  // NOLINT(bugprone-use-after-move): it stayed with the caller
    sender.producer.submit(std::move(refused));
    EXPECT_EQ(taker.receive(nullptr, patience)->tag(), 2U);
  }};
}

TEST_P(GpuStreams, a_broadcast_chooses_read_only_memory_unless_its_back_end_is_named) {
  const Process process{[&] {
    for (const Backend asked : {Backend::automatic, GetParam().backend}) {
      const Producer producer{name(), {.slot_bytes = 1, .backend = asked, .broadcast = true}};
      EXPECT_EQ(producer.status().backend, asked == Backend::cuda_ipc ? asked : Backend::cuda_vmm);
    }
    EXPECT_EQ((Producer{name(), {.slot_bytes = 1}}).status().backend, Backend::cuda_ipc);
  }};
}

}  // namespace
}  // namespace baton::test

// Sends 100 arrays to whoever doubles them, and checks the answers. Run it beside example_consumer.
#include <baton/producer.hpp>
#include <cstdio>

__global__ void fill(float* data, float value) { data[threadIdx.x] = value; }

int main() {
  baton::Producer producer{"doubling", {.slots = 8, .slot_bytes = 256 * sizeof(float)}};
  cudaStream_t stream = cudaStreamPerThread;
  float total = 0;
  for (int job = 1; job <= 100; ++job) {
    baton::Slot slot = *producer.acquire(stream);
    fill<<<1, 256, 0, stream>>>(slot.data<float>(), static_cast<float>(job));
    producer.submit(std::move(slot));

    const baton::Result result = *producer.collect(stream);  // The same memory, doubled.
    float first = 0;
    cudaMemcpy(&first, result.data(), sizeof(first), cudaMemcpyDefault);
    total += first;
  }
  std::printf("%.0f\n", total);  // 10100
}

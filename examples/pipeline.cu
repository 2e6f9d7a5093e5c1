// Each array is doubled by one process and incremented by the next, in the same memory.
//   baton launch -n 2 --producer example_pipeline --consumer 'example_pipeline $BATON_RANK'
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <cstdio>

__global__ void transform(int* data, int factor, int addend) {
  data[threadIdx.x] = data[threadIdx.x] * factor + addend;
}

void produce() {
  baton::Producer producer{"pipeline",
                           {.slots = 8, .slot_bytes = 1024, .stages = 2, .ordered = true}};
  for (int job = 1; job <= 8; ++job) {
    baton::Slot slot = *producer.acquire(nullptr);
    transform<<<1, 256>>>(slot.data<int>(), 0, job);
    producer.submit(std::move(slot));
  }
  producer.finish();
  while (auto result = producer.collect(nullptr)) {
    int first = 0;
    cudaMemcpy(&first, result->data(), sizeof(first), cudaMemcpyDefault);
    std::printf("%d\n", first);  // 3, 5, ... 17
  }
}

void work(std::size_t stage) {
  baton::Consumer consumer{"pipeline", {.stage = stage}};
  while (auto job = consumer.receive(nullptr)) {
    transform<<<1, 256>>>(job->data<int>(), stage == 0 ? 2 : 1, stage == 0 ? 0 : 1);
    consumer.complete(std::move(*job));
  }
}

int main(int argc, char** argv) { argc == 1 ? produce() : work(std::stoul(argv[1])); }

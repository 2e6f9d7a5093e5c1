// Workers share one copy of a model's weights, and move to a new version when it is published.
//   baton launch -n 3 --producer example_weights --consumer 'example_weights worker'
#include <baton/producer.hpp>
#include <baton/subscriber.hpp>
#include <cstdio>

void publish(baton::Producer& trainer, float bias) {
  baton::Slot version = *trainer.acquire(nullptr);
  cudaMemset(version.add_tensor("layer.weight", {baton::DType::float32, {512, 512}}), 0, 1 << 20);
  cudaMemcpy(version.add_tensor("layer.bias", {baton::DType::float32, {}}), &bias, sizeof(bias),
             cudaMemcpyDefault);
  trainer.submit(std::move(version));
}

int main(int argc, char** /*argv*/) {
  if (argc == 1) {
    baton::Producer trainer{"weights",
                            {.slots = 2, .slot_bytes = 2 << 20, .broadcast = true, .retain = true}};
    publish(trainer, 0.5F);  // Retained, so workers that start later get it too.
    trainer.wait_for_consumers(3);
    publish(trainer, 1.5F);
    return 0;
  }
  baton::Subscriber worker{"weights"};
  while (auto weights = worker.receive(nullptr)) {
    float bias = 0;
    cudaMemcpy(&bias, weights->data("layer.bias"), sizeof(bias), cudaMemcpyDefault);
    std::printf("version %lu: bias %.1f\n", weights->sequence(), bias);
  }
}

// Doubles each array of the channel in place. Start any number, before or after example_producer.
#include <baton/consumer.hpp>

__global__ void twice(float* data) { data[threadIdx.x] *= 2; }

int main() {
  baton::Consumer consumer{"doubling"};  // Waits for the channel to appear.
  cudaStream_t stream = cudaStreamPerThread;
  while (auto job = consumer.receive(stream)) {  // Until the producer closes it, or dies.
    twice<<<1, 256, 0, stream>>>(job->data<float>());
    consumer.complete(std::move(*job));  // Does not wait for the kernel.
  }
}

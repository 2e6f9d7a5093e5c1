// A GPU server squares numbers for clients that never start CUDA, a dynamic batch at a time.
//   baton launch -n 8 --producer example_server --consumer 'example_server $BATON_RANK'
#include <baton/channel.hpp>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <cstdio>

using namespace std::chrono_literals;

__global__ void square(int* rows) { rows[threadIdx.x] *= rows[threadIdx.x]; }

void serve() {
  const baton::Channel channel{
      "squares", {.slot_bytes = 256, .backend = baton::Backend::host, .expected_producers = 8}};
  baton::Consumer server{"squares", {.placement = {.gpu = baton::list_gpus().front().uuid}}};
  while (auto requests = server.receive_batch(nullptr, 32, baton::forever, 500us)) {
    const baton::Stacked batch = server.stack(*requests);  // One [N] tensor, on the GPU.
    square<<<1, static_cast<unsigned>(requests->size())>>>(static_cast<int*>(batch.data));
    server.complete(std::move(*requests));
  }
}

void ask(int number) {
  baton::Producer client = *baton::Producer::attach("squares");
  baton::Slot request = *client.acquire(nullptr);
  request.describe({baton::DType::int32, {}});
  *request.data<int>() = number;
  client.submit(std::move(request));
  std::printf("%d\n", *client.collect(nullptr)->data<int>());
  client.finish();
}

int main(int argc, char** argv) { argc == 1 ? serve() : ask(std::stoi(argv[1])); }

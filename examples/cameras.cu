// Two cameras broadcast frames. A group of four workers shares them, and a recorder gets them all.
// Rank 0 is the second camera, 1 the recorder, and 2 to 5 the workers.
//   baton launch -n 6 --producer example_cameras --consumer 'example_cameras $BATON_RANK'
#include <baton/producer.hpp>
#include <baton/subscriber.hpp>
#include <cstdio>
#include <thread>

constexpr std::int64_t height = 1080;
constexpr std::int64_t width = 1920;

void film(baton::Producer& camera) {
  camera.wait_for_consumers(5);
  for (int frame = 0; frame < 50; ++frame) {
    baton::Slot slot = *camera.acquire(nullptr);
    void* image = slot.add_tensor("image", {baton::DType::uint8, {height, width}});
    cudaMemsetAsync(image, frame, height * width);
    camera.submit(std::move(slot));
  }
  camera.finish();
}

void watch(const std::string& group) {
  baton::Subscriber subscriber{"cameras", {.group = group}};
  int brightness = 0;
  while (auto frame = subscriber.receive(nullptr)) {  // Read-only. Ends when both have finished.
    unsigned char pixel = 0;
    cudaMemcpy(&pixel, frame->data("image"), 1, cudaMemcpyDefault);
    brightness += pixel;
  }
  std::printf("%s %d\n", group.c_str(),
              brightness);  // The recorder, and the workers together: 2450
}

int main(int argc, char** argv) {
  if (argc == 1) {
    baton::Producer owner{"cameras",
                          {.slots = 16,
                           .slot_bytes = height * width,
                           .dispatch = baton::Dispatch::even,
                           .broadcast = true,
                           .max_producers = 2,
                           .expected_producers = 2}};
    film(owner);
    // Closing would cut off the other camera, and the subscribers leave when both have finished.
    while (owner.consumers() != 0) {
      std::this_thread::sleep_for(std::chrono::milliseconds{10});
    }
  } else if (const int rank = std::stoi(argv[1]); rank == 0) {
    baton::Producer client = *baton::Producer::attach("cameras");
    film(client);
  } else {
    watch(rank == 1 ? "recorder" : "workers");
  }
}

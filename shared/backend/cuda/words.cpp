// Fences that are counters in the segment, which streams write. Processes need share no driver
// object for them.
#include "shared/backend/cuda/backends.hpp"
#include "shared/backend/cuda/driver.hpp"
#include "shared/backend/word_event.hpp"

namespace baton::detail {

namespace {

class WordDevice final : public WordEvents<GpuDevice> {
 public:
  // Only its own record is pinned. Pinning gives pages to all that it covers.
  WordDevice(const Segment& segment, PeerRecord& record, const GpuSite& site)
      : WordEvents{site, segment.layout().geometry},
        far_{segment.backend() == Backend::host},
        start_{reinterpret_cast<std::byte*>(&record.events)},
        pin_{pin(gpu(), start_, sizeof(record.events))} {
    check_cuda(cudaHostGetDevicePointer(&start_on_gpu_, start_, 0), "map the fences");
  }

  [[nodiscard]] Traits traits() const override {
    Traits traits = GpuDevice::traits();
    traits.far = far_;
    return traits;
  }

  void record(Event& event, Streams streams, bool extend) override {
    const Gpu::Scope scope{gpu()};
    auto& word = static_cast<WordEvent&>(event);
    const StreamId id = identify(streams);
    word.first_stream = extend ? word.first_stream : id;
    const bool direct = id != several_streams && id == word.first_stream;
    WordPair& pair = word.words[direct ? 0 : 1];
    Stream writer = direct ? streams.front() : join(streams);
    const auto finished = reinterpret_cast<CUdeviceptr>(start_on_gpu_) + offset_of(&pair.finished);
    // The write follows a barrier for the stream's earlier work, and is skipped after a fault.
    check_driver(BATON_DRIVER(cuStreamWriteValue32)(writer, finished, ++pair.recorded,
                                                    CU_STREAM_WRITE_VALUE_DEFAULT),
                 "record a fence");
  }

 private:
  [[nodiscard]] std::size_t offset_of(const void* part) const {
    return static_cast<std::size_t>(static_cast<const std::byte*>(part) - start_);
  }

  bool far_;
  std::byte* start_;  ///< Of this peer's events in the segment.
  std::shared_ptr<void> pin_;
  void* start_on_gpu_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> make_word_device(const Segment& segment, PeerRecord& record,
                                         const GpuSite& site) {
  return std::make_unique<WordDevice>(segment, record, site);
}

}  // namespace baton::detail

// Fences that are counters in the segment, which streams write. Processes need share no driver
// object for them.
#include "shared/backend/cuda/backends.hpp"
#include "shared/backend/cuda/driver.hpp"
#include "shared/backend/word_event.hpp"

namespace baton::detail {

namespace {

class WordDevice final : public GpuDevice {
 public:
  WordDevice(const Segment& segment, const GpuSite& site)
      : GpuDevice{site, segment.layout().geometry},
        far_{segment.backend() == Backend::host},
        start_{reinterpret_cast<std::byte*>(&segment.header())},
        pin_{pin(gpu(), start_, offset_of(segment.layout().subscriptions.data()))} {
    check_cuda(cudaHostGetDevicePointer(&start_on_gpu_, start_, 0), "map the fences");
  }

  [[nodiscard]] Traits traits() const override {
    Traits traits = GpuDevice::traits();
    traits.far = far_;
    return traits;
  }

  std::shared_ptr<Event> create_event(EventRecord& record) override {
    WordEvent::reset(record);
    return open_event(record, {});
  }

  std::shared_ptr<Event> open_event(EventRecord& record, const IpcHandle& /*handle*/) override {
    return std::make_shared<StreamWord>(record);
  }

  void record(Event& event, Streams streams, bool extend) override {
    const Gpu::Scope scope{gpu()};
    auto& word = static_cast<StreamWord&>(event);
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
  struct StreamWord final : WordEvent {
    using WordEvent::WordEvent;

    StreamId first_stream = several_streams;
  };

  [[nodiscard]] std::size_t offset_of(const void* part) const {
    return static_cast<std::size_t>(static_cast<const std::byte*>(part) - start_);
  }

  bool far_;
  std::byte* start_;           ///< The start of the segment.
  std::shared_ptr<void> pin_;  ///< Pins the segment up to the end of the peer records.
  void* start_on_gpu_ = nullptr;
};

}  // namespace

std::unique_ptr<Device> make_word_device(const Segment& segment, const GpuSite& site) {
  return std::make_unique<WordDevice>(segment, site);
}

}  // namespace baton::detail

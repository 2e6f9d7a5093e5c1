// A device that starts CUDA only when a call needs it, so that a process which passes only host
// memory through a GPU channel has no context.
#include <mutex>

#include "shared/backend/backend.hpp"
#include "shared/backend/word_event.hpp"

namespace baton::detail {

namespace {

class LazyDevice final : public WordEvents<Device> {
 public:
  explicit LazyDevice(std::function<std::unique_ptr<Device>()> start) : start_{std::move(start)} {}

  void when_started(std::function<void()> started) override { on_start_ = std::move(started); }
  [[nodiscard]] Traits traits() const override { return started().traits(); }
  [[nodiscard]] std::byte* pool() const override { return nullptr; }
  void write(std::size_t offset, const void* source, std::size_t bytes) override {
    started().write(offset, source, bytes);
  }
  Descriptor create_chunk(std::size_t bytes) override { return started().create_chunk(bytes); }
  MappedChunk map_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) override {
    return started().map_chunk(chunk, bytes, writable);
  }
  [[nodiscard]] Capture capture(Stream stream) const override { return started().capture(stream); }
  void wait_for_all_work() const override { started().wait_for_all_work(); }
  bool idle(Stream stream) override { return started().idle(stream); }
  void record(Event& event, Streams streams, bool extend) override {
    started().record(event, streams, extend);
  }
  void check_health() override { started().check_health(); }
  std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                    Stream stream) override {
    return started().gather(slots, row_bytes, stream);
  }
  void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
               Streams streams) override {
    started().scatter(rows, slots, row_bytes, streams);
  }
  void fetch(std::span<const Extent> extents) override { started().fetch(extents); }
  void write_back(std::span<const Extent> extents, Streams streams) override {
    started().write_back(extents, streams);
  }

 private:
  Device& started() const {
    if (!ready_.load(std::memory_order_acquire)) {
      const std::lock_guard lock{starting_};
      if (!device_) {
        device_ = start_();
        if (on_start_) {
          on_start_();
        }
        ready_.store(true, std::memory_order_release);
      }
    }
    return *device_;
  }

  std::function<std::unique_ptr<Device>()> start_;
  std::function<void()> on_start_;
  mutable std::recursive_mutex starting_;  ///< `on_start_` asks for the traits.
  mutable std::unique_ptr<Device> device_;
  mutable std::atomic<bool> ready_{false};
};

}  // namespace

std::unique_ptr<Device> make_lazy_device(std::function<std::unique_ptr<Device>()> start) {
  return std::make_unique<LazyDevice>(std::move(start));
}

}  // namespace baton::detail

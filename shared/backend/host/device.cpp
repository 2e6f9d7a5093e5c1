#include <sys/mman.h>

#include <baton/support/fail.hpp>
#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "shared/backend/backend.hpp"
#include "shared/backend/host/busy_stream.hpp"
#include "shared/backend/host/chunks.hpp"
#include "shared/backend/word_event.hpp"

namespace baton::detail {

namespace {

struct HostEvent final : WordEvent, std::enable_shared_from_this<HostEvent> {
  using WordEvent::WordEvent;
};

struct BusyStreams {
  std::mutex mutex;
  std::map<Stream, std::vector<std::weak_ptr<HostEvent>>> waiting;
};

BusyStreams& busy_streams() {
  static BusyStreams streams;
  return streams;
}

std::atomic<int> busy_count{0};

class HostDevice final : public WordEvents<Device, HostEvent> {
 public:
  explicit HostDevice(const Segment& segment)
      : bytes_{segment.layout().geometry.pool_bytes}, pool_{segment.map_host_pool()} {}

  [[nodiscard]] Traits traits() const override { return {}; }
  [[nodiscard]] std::byte* pool() const override { return static_cast<std::byte*>(pool_.get()); }

  void write(std::size_t offset, const void* source, std::size_t bytes) override {
    std::memcpy(pool() + offset, source, bytes);
  }

  void forbid_writes_from(std::size_t offset) override {
    if (mprotect(pool() + offset, bytes_ - offset, PROT_READ) != 0) {
      fail_errno("cannot make the pool read-only");
    }
  }

  Descriptor create_chunk(std::size_t bytes) override { return create_host_chunk(bytes); }

  MappedChunk map_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) override {
    return map_host_chunk(chunk, bytes, writable);
  }

  bool idle(Stream stream) override {
    if (busy_count.load() == 0) {
      return true;
    }
    const std::lock_guard lock{busy_streams().mutex};
    return !busy_streams().waiting.contains(stream);
  }

  void record(Event& event, Streams streams, bool /*extend*/) override {
    auto& host_event = static_cast<HostEvent&>(event);
    const std::lock_guard lock{busy_streams().mutex};
    for (Stream stream : streams) {
      if (auto busy = busy_streams().waiting.find(stream); busy != busy_streams().waiting.end()) {
        ++host_event.words.front().recorded;
        busy->second.push_back(host_event.weak_from_this());
      }
    }
  }

  void check_health() override {}

  std::shared_ptr<std::byte> gather(const SlotTable& slots, std::size_t row_bytes,
                                    Stream /*stream*/) override {
    const auto rows = std::make_shared<std::vector<std::byte>>();
    rows->reserve(2 * row_bytes * slots.count);
    for (std::size_t row = 0; row < std::size_t{2} * slots.count; ++row) {
      const std::byte* slot = slots.data<std::byte>(row % slots.count);
      rows->insert(rows->end(), slot, slot + row_bytes);
    }
    return {rows, rows->data()};
  }

  void scatter(const std::byte* rows, const SlotTable& slots, std::size_t row_bytes,
               Streams /*streams*/) override {
    for (std::size_t row = 0; row < slots.count; ++row) {
      std::byte* const slot = slots.data<std::byte>(row);
      const std::byte* const now = rows + row * row_bytes;
      const std::byte* const before = now + slots.count * row_bytes;
      for (std::size_t at = 0; at < row_bytes; ++at) {
        const std::byte kept = slot[at];
        slot[at] = now[at] != before[at] ? now[at] : kept;
      }
    }
  }

 private:
  std::size_t bytes_;
  std::shared_ptr<void> pool_;
};

}  // namespace

std::unique_ptr<Device> map_host_device(const Segment& segment) {
  return std::make_unique<HostDevice>(segment);
}

BusyHostStream::BusyHostStream(Stream stream) : stream_{stream} {
  const std::lock_guard lock{busy_streams().mutex};
  busy_streams().waiting.try_emplace(stream);
  ++busy_count;
}

BusyHostStream::~BusyHostStream() {
  const std::lock_guard lock{busy_streams().mutex};
  for (const auto& waiting : busy_streams().waiting[stream_]) {
    if (const auto event = waiting.lock()) {
      ++event->words.front().finished;
    }
  }
  busy_streams().waiting.erase(stream_);
  --busy_count;
}

}  // namespace baton::detail

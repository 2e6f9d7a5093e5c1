#pragma once

#include <baton/device.hpp>
#include <baton/slot_view.hpp>
#include <memory>
#include <optional>

namespace baton::test {

/// Sets every 32-bit word to `word * keep + amount`, again and again for `duration`.
struct Update {
  std::uint32_t* words;
  std::size_t count;
  std::uint32_t keep;
  std::uint32_t amount;
  std::int64_t duration_ns;
};

/// The engine behind Work.
class Queue {
 public:
  virtual ~Queue() = default;
  [[nodiscard]] virtual Stream stream() = 0;
  virtual void update(const Update& update) = 0;
  virtual void stall(Timeout limit) = 0;
  virtual void resume() = 0;
  virtual void finish() = 0;
  virtual void fault() = 0;
  /// Not in stream order.
  virtual void peek(void* target, const void* source, std::size_t bytes) = 0;
};

std::unique_ptr<Queue> make_gpu_queue();

/// A stream whose work a test can hold up: real kernels on a GPU, a thread on the host.
class Work {
 public:
  explicit Work(Backend backend);

  [[nodiscard]] Stream stream() const { return queue_->stream(); }
  void fill(void* memory, std::size_t bytes, std::uint32_t value) {
    queue_->update(over(memory, bytes, 0, value));
  }
  void add(void* memory, std::size_t bytes, std::uint32_t amount) {
    queue_->update(over(memory, bytes, 1, amount));
  }
  void fill(const SlotView& slot, std::uint32_t value) {
    fill(slot.data(), slot.capacity(), value);
  }
  void add(const SlotView& slot, std::uint32_t amount) {
    add(slot.data(), slot.capacity(), amount);
  }
  /// Keeps writing `value`, as a long kernel does. On the host this call blocks.
  void scribble(const SlotView& slot, std::uint32_t value, Timeout duration);
  /// Holds up later work until `resume`, or for `limit`.
  void stall(Timeout limit) { queue_->stall(limit); }
  void resume() { queue_->resume(); }
  void finish() { queue_->finish(); }
  /// Launches a kernel that makes an illegal access.
  void fault() { queue_->fault(); }

  /// The value that all words have right now, without waiting for the stream; empty if they differ.
  std::optional<std::uint32_t> value(const ReadView& slot) {
    return value(slot.data(), slot.capacity());
  }
  std::optional<std::uint32_t> value(const void* memory, std::size_t bytes);

 private:
  static Update over(void* memory, std::size_t bytes, std::uint32_t keep, std::uint32_t amount) {
    return {static_cast<std::uint32_t*>(memory), bytes / 4, keep, amount, 0};
  }

  std::unique_ptr<Queue> queue_;
};

}  // namespace baton::test

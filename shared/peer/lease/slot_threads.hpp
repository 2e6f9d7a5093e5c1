#pragma once

#include <algorithm>
#include <atomic>

#include "shared/backend/backend.hpp"
#include "shared/protocol/slot_states.hpp"
#include "shared/util/zeroed_array.hpp"

namespace baton::detail {

/// Which thread has used each of a peer's leases. cudaStreamPerThread is another stream in each
/// thread, so a fence on it covers a lease only if one thread has had it throughout. It notes
/// nothing until a lease names that stream. Thread-safe.
class SlotThreads {
 public:
  explicit SlotThreads(std::size_t slots) : threads_{slots} {}

  /// The calling thread has just taken these slots.
  void note_taken(Slots slots, Stream stream) {
    start_for(stream);
    for (const std::uint32_t slot : started_.load() ? slots : Slots{}) {
      threads_[slot].store(this_thread(), std::memory_order_relaxed);
    }
  }

  /// The calling thread has added a stream to their lease.
  void note_stream(Slots slots, Stream stream) {
    start_for(stream);
    std::ranges::for_each(slots, [this](std::uint32_t slot) { note_use(slot); });
  }

  /// The calling thread may launch work on the slot.
  void note_use(std::uint32_t slot) {
    if (started_.load() && !is_this_threads(slot)) {
      threads_[slot].store(several, std::memory_order_relaxed);
    }
  }

  /// Whether only the calling thread has used these slots, which were leased on that stream.
  [[nodiscard]] bool are_this_threads(Slots slots) const {
    return std::ranges::all_of(slots, [this](std::uint32_t slot) { return is_this_threads(slot); });
  }

 private:
  static constexpr std::uint64_t several = 0;

  /// Unlike a thread's id, this is never reused.
  static std::uint64_t this_thread() {
    static std::atomic<std::uint64_t> count{0};
    thread_local const std::uint64_t number = ++count;
    return number;
  }

  [[nodiscard]] bool is_this_threads(std::uint32_t slot) const {
    return threads_[slot].load(std::memory_order_relaxed) == this_thread();
  }

  void start_for(Stream stream) {
    if (stream == per_thread_stream() && !started_.load()) {
      started_.store(true);
    }
  }

  std::atomic<bool> started_{false};
  ZeroedArray<std::atomic<std::uint64_t>> threads_;
};

}  // namespace baton::detail

#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "shared/protocol/slot_states.hpp"

namespace baton::detail {

/// Counts a peer's slots that are held back only because views of them are alive. Thread-safe.
class ViewedSlots {
 public:
  void add(Slots slots) {
    const std::lock_guard lock{mutex_};
    for (const std::uint32_t slot : slots) {
      ++leases_[slot];
    }
    count_.store(leases_.size());
  }

  void remove(Slots slots) {
    const std::lock_guard lock{mutex_};
    for (const std::uint32_t slot : slots) {
      if (--leases_[slot] == 0) {
        leases_.erase(slot);
      }
    }
    count_.store(leases_.size());
  }

  [[nodiscard]] std::size_t count() const { return count_.load(); }

 private:
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, std::size_t> leases_;  ///< By slot: how many leases view it.
  std::atomic<std::size_t> count_{0};
};

}  // namespace baton::detail

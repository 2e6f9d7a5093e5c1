// A hook that lets tests act between the steps of the protocol.
#pragma once

#include <atomic>

namespace baton::detail {

/// Tests set this to kill a process, or to switch threads, between two steps of the protocol.
inline std::atomic<void (*)(const char*)> step_hook{nullptr};

/// Marks the point before an access to shared state.
inline void step(const char* name) {
  if (auto* hook = step_hook.load(std::memory_order_relaxed)) [[unlikely]] {
    hook(name);
  }
}

}  // namespace baton::detail

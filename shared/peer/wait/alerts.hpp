#pragma once

#include <array>
#include <baton/support/descriptor.hpp>

#include "shared/peer/wait/wait_loop.hpp"

namespace baton::detail {

/// An endpoint's interrupts and its pollable descriptors. They last as long as the public object,
/// so a signal handler or an event loop can use them even after it has left. Thread-safe.
class Alerts {
 public:
  /// The calls that have a descriptor. `take` is `receive` or `collect`.
  enum class Call { take, acquire };

  Alerts() = default;
  Alerts(const Alerts&) = delete;
  Alerts& operator=(const Alerts&) = delete;
  ~Alerts();

  /// Ends the waits that are under way, or else the next one. It is safe in a signal handler.
  void interrupt() noexcept;
  [[nodiscard]] bool is_interrupted() const { return raised_.load() != reported_.load(); }
  /// The same, and it counts the interrupt as reported.
  bool take_interrupt() {
    const std::uint32_t raised = raised_.load();
    return reported_.exchange(raised) != raised;
  }

  /// As `wait_for`, but gives `interrupted` in the place of the next step after an interrupt.
  template <class Step>
  auto wait(Timeout timeout, Step step) {
    using Result = std::invoke_result_t<Step&, const WaitTime&, Retry&>;
    return wait_for(timeout,
                    [&, known = reported_.load(std::memory_order_relaxed)](const WaitTime& time,
                                                                           Retry& retry) -> Result {
                      if (const std::uint32_t raised = raised_.load(std::memory_order_relaxed);
                          raised != known) {
                        reported_.store(raised);
                        return Status::interrupted;
                      }
                      return step(time, retry);
                    });
  }

  /// Returns the call's eventfd, which it opens the first time. Only one thread at a time may do
  /// so.
  int descriptor(Call call);
  [[nodiscard]] bool has_descriptor(Call call) const {
    return descriptors_[static_cast<std::size_t>(call)].load() >= 0;
  }

 private:
  std::atomic<std::uint32_t> raised_{0};
  std::atomic<std::uint32_t> reported_{0};
  std::array<std::atomic<int>, 2> descriptors_{-1, -1};
};

}  // namespace baton::detail

// Waits that release the GIL and answer Ctrl-C.
#pragma once

#include "python/binding/binding.hpp"
#include "shared/clock.hpp"

namespace baton::python {

inline constexpr Timeout wait_slice = std::chrono::milliseconds{50};

/// Calls `attempt(slice)` without the GIL until `is_final(its result, time waited)` or the timeout.
template <class Attempt, class IsFinal>
auto wait_in_slices(Timeout timeout, Attempt attempt, IsFinal is_final,
                    Timeout slice = wait_slice) {
  const auto start = detail::Clock::now();
  for (Timeout waited{};;) {
    auto result = [&] {
      const Unlocked unlocked;
      return attempt(std::min(timeout - waited, slice));
    }();
    waited = detail::Clock::now() - start;
    if (is_final(result, waited) || waited >= timeout) {
      return result;
    }
    if (PyErr_CheckSignals() != 0) {
      throw nb::python_error{};
    }
  }
}

/// For attempts whose result converts to true when it is final.
template <class Attempt>
auto wait_in_slices(Timeout timeout, Attempt attempt) {
  return wait_in_slices(timeout, attempt,
                        [](const auto& result, Timeout) { return static_cast<bool>(result); });
}

}  // namespace baton::python

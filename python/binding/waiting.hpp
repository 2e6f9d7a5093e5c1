// Waits that release the GIL and answer Ctrl-C.
#pragma once

#include "python/binding/binding.hpp"

namespace baton::python {

/// Calls `wait()` without the GIL. Now and then it runs signal handlers, with the GIL, which may
/// end the wait by raising.
template <class Wait>
auto wait_unlocked(Wait wait) {
  const Unlocked unlocked;
  const WaitCheck checking{[&](Timeout) {
    unlocked.with_lock([] {
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error{};
      }
    });
  }};
  return wait();
}

}  // namespace baton::python

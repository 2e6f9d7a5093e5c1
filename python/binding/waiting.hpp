// Waits that release the GIL and answer Ctrl-C.
#pragma once

#include "python/binding/binding.hpp"

namespace baton::python {

/// Calls `wait()` without the GIL. Now and then it runs signal handlers and `check(time waited)`,
/// with the GIL; either may end the wait by raising.
template <class Wait, class Check>
auto wait_unlocked(Wait wait, Check check) {
  const Unlocked unlocked;
  const WaitCheck checking{[&](Timeout waited) {
    unlocked.with_lock([&] {
      if (PyErr_CheckSignals() != 0) {
        throw nb::python_error{};
      }
      check(waited);
    });
  }};
  return wait();
}

template <class Wait>
auto wait_unlocked(Wait wait) {
  return wait_unlocked(wait, [](Timeout) {});
}

}  // namespace baton::python

#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <baton/support/scope_exit.hpp>

namespace baton::python {

/// Releases the GIL for a scope. Python ends a daemon thread that asks for it back during shutdown,
/// by an unwinding that would abort the process here; such a thread sleeps for good instead.
class Unlocked {
 public:
  Unlocked() : state_{PyEval_SaveThread()} {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() { lock(); }

  /// Runs `action` with the GIL.
  template <class Action>
  void with_lock(Action action) const {
    lock();
    const support::ScopeExit unlock{[] { PyEval_SaveThread(); }};
    action();
  }

 private:
  void lock() const noexcept {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {
      for (;;) {
        pause();
      }
    }
  }

  PyThreadState* state_;
};

}  // namespace baton::python

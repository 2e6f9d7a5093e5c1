#pragma once

#include <baton/support/namespace.hpp>
#include <utility>

namespace baton::support {

/// Runs an action when its scope ends, however that happens.
template <class Action>
class ScopeExit {
 public:
  /// Stores the action, which must not throw.
  explicit ScopeExit(Action action) : action_{std::move(action)} {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  /// Runs the action.
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

}  // namespace baton::support

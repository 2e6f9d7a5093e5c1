#pragma once

#include <csignal>
#include <memory>
#include <thread>

namespace baton::detail {

/// Starts a thread with signals blocked, so that they go to the application's own threads.
template <class Function>
std::thread start_without_signals(Function function) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const std::shared_ptr<sigset_t> restore{
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); }};
  return std::thread{std::move(function)};
}

}  // namespace baton::detail

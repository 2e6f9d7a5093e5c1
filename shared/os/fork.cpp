#include "shared/os/fork.hpp"

#include <pthread.h>

#include <baton/support/fail.hpp>
#include <mutex>
#include <vector>

namespace baton::detail {

namespace {

struct ForkState {
  std::mutex mutex;
  std::vector<Descriptor*> uninherited;
  std::uint64_t forks = 0;
};

ForkState& fork_state() {
  // Never destroyed: channels may be used from static destructors.
  static ForkState* const state = [] {
    auto* fresh = new ForkState;
    pthread_atfork([] { fork_state().mutex.lock(); }, [] { fork_state().mutex.unlock(); },
                   [] {
                     ForkState& child = fork_state();
                     ++child.forks;
                     for (Descriptor* descriptor : child.uninherited) {
                       *descriptor = Descriptor{};
                     }
                     child.mutex.unlock();
                   });
    return fresh;
  }();
  return *state;
}

}  // namespace

ForkGuard::ForkGuard() : forks_{fork_state().forks} {}

bool ForkGuard::same_process() const noexcept { return forks_ == fork_state().forks; }

void ForkGuard::require_same_process() const {
  if (!same_process()) {
    fail(ErrorCode::misuse,
         "this channel was opened before a fork and cannot be used in the child; start the child "
         "with exec or posix_spawn and attach there");
  }
}

UninheritedDescriptor::UninheritedDescriptor(const std::function<Descriptor()>& open) {
  const std::lock_guard lock{fork_state().mutex};
  descriptor_ = open();
  fork_state().uninherited.push_back(&descriptor_);
}

UninheritedDescriptor::~UninheritedDescriptor() {
  const std::lock_guard lock{fork_state().mutex};
  std::erase(fork_state().uninherited, &descriptor_);
  descriptor_ = Descriptor{};
}

}  // namespace baton::detail

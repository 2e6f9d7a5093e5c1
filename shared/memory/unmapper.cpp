#include "shared/memory/unmapper.hpp"

#include <pthread.h>

#include <condition_variable>

#include "shared/memory/imports.hpp"
#include "shared/os/thread.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

class Unmapper {
 public:
  /// Never destroyed, as channels may be used from static destructors. A forked child gets a new
  /// one.
  static Unmapper*& of_process() {
    static Unmapper* unmapper = [] {
      // The hooks for descriptors must be the older ones, so that their lock is taken after ours.
      static_cast<void>(ForkGuard{});
      pthread_atfork([] { of_process()->prepare_fork(); }, [] { of_process()->mutex_.unlock(); },
                     [] { of_process()->finish_fork_in_child(); });
      return new Unmapper;
    }();
    return unmapper;
  }

  void enrol(Imports& imports) {
    // CUDA has started by now if it is needed, so this runs before CUDA's own exit handler.
    [[maybe_unused]] static const int registered = std::atexit([] { of_process()->stop(); });
    const std::lock_guard lock{mutex_};
    enrolled_.push_back(&imports);
    if (!running_ && !stopped_) {
      start_without_signals([this] { run(); }).detach();
      running_ = true;
    }
  }

  void withdraw(Imports& imports) {
    std::unique_lock lock{mutex_};
    std::erase(enrolled_, &imports);
    if (sleeping_on_ == &imports) {
      imports.wakeup().notify();
      woken_.wait(lock, [&] { return sleeping_on_ != &imports; });
    }
  }

 private:
  void run() {
    for (std::unique_lock lock{mutex_}; (running_ = !enrolled_.empty() && !stopped_);) {
      // A thread can sleep on one futex only. The channel that mapped a chunk last gets it.
      Imports* const newest = enrolled_.back();
      const std::uint32_t seen = newest->wakeup().count();
      std::erase_if(enrolled_, [now = Clock::now()](Imports* imports) {
        try {
          return !imports->unmap_unwanted(now);
        } catch (const std::exception&) {
          return false;  // The peer's own calls report it.
        }
      });
      if (!enrolled_.empty() && enrolled_.back() == newest) {
        const Timeout limit = enrolled_.size() == 1 ? 50ms : 10ms;
        sleeping_on_ = newest;
        lock.unlock();
        newest->wakeup().wait(seen, limit);
        lock.lock();
        sleeping_on_ = nullptr;
        woken_.notify_all();
      }
    }
  }

  void stop() {
    const std::lock_guard lock{mutex_};
    stopped_ = true;
  }

  void prepare_fork() {
    mutex_.lock();
    std::ranges::for_each(enrolled_, &Imports::prepare_fork);
  }

  void finish_fork_in_child() {
    std::ranges::for_each(enrolled_, &Imports::finish_fork_in_child);
    of_process() = new Unmapper;
    of_process()->parent_ = this;
  }

  std::mutex mutex_;
  std::condition_variable woken_;
  std::vector<Imports*> enrolled_;
  const Imports* sleeping_on_ = nullptr;
  bool running_ = false;
  bool stopped_ = false;
  [[maybe_unused]] const Unmapper* parent_ = nullptr;  ///< Kept where leak checkers see it.
};

}  // namespace

void enrol_with_unmapper(Imports& imports) { Unmapper::of_process()->enrol(imports); }

void withdraw_from_unmapper(Imports& imports) { Unmapper::of_process()->withdraw(imports); }

}  // namespace baton::detail

#include "tests/support/work.hpp"

#include <algorithm>
#include <condition_variable>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#include "shared/backend/host/busy_stream.hpp"

namespace baton::test {

namespace {

using Clock = std::chrono::steady_clock;

void apply(const Update& update) {
  const auto end = Clock::now() + Timeout{update.duration_ns};
  do {
    std::for_each_n(update.words, update.count,
                    [&](std::uint32_t& word) { word = word * update.keep + update.amount; });
  } while (Clock::now() < end);
}

class HostQueue final : public Queue {
 public:
  ~HostQueue() override { HostQueue::finish(); }

  Stream stream() override { return reinterpret_cast<Stream>(this); }

  void update(const Update& update) override {
    const std::lock_guard lock{mutex_};
    if (busy_) {
      deferred_.push_back(update);
    } else {
      apply(update);
    }
  }

  void stall(Timeout limit) override {
    finish();
    resumed_ = false;
    busy_.emplace(stream());
    runner_ = std::thread{[this, limit] {
      std::unique_lock lock{mutex_};
      wake_.wait_for(lock, limit, [this] { return resumed_; });
      std::ranges::for_each(std::exchange(deferred_, {}), apply);
      busy_.reset();
    }};
  }

  void resume() override {
    const std::lock_guard lock{mutex_};
    resumed_ = true;
    wake_.notify_all();
  }

  void finish() override {
    if (runner_.joinable()) {
      runner_.join();
    }
  }

  void fault() override { throw std::logic_error{"only a GPU faults"}; }

  void peek(void* target, const void* source, std::size_t bytes) override {
    // ThreadSanitizer cannot see an order that runs through another process.
    const std::lock_guard lock{mutex_};
    std::memcpy(target, source, bytes);
  }

 private:
  std::mutex mutex_;
  std::condition_variable wake_;
  bool resumed_ = false;
  std::optional<detail::BusyHostStream> busy_;
  std::vector<Update> deferred_;
  std::thread runner_;
};

std::unique_ptr<Queue> make_queue([[maybe_unused]] Backend backend) {
#if BATON_WITH_CUDA
  if (backend != Backend::host) {
    return make_gpu_queue();
  }
#endif
  return std::make_unique<HostQueue>();
}

}  // namespace

Work::Work(Backend backend) : queue_{make_queue(backend)} {}

void Work::scribble(const SlotView& slot, std::uint32_t value, Timeout duration) {
  Update update = over(slot.data(), slot.capacity(), 0, value);
  update.duration_ns = duration.count();
  queue_->update(update);
}

std::optional<std::uint32_t> Work::value(const void* memory, std::size_t bytes) {
  std::vector<std::uint32_t> words(bytes / 4);
  queue_->peek(words.data(), memory, bytes);
  const bool uniform = std::ranges::count(words, words.front()) == std::ssize(words);
  return uniform ? std::optional{words.front()} : std::nullopt;
}

}  // namespace baton::test

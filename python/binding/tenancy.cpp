#include "python/binding/tenancy.hpp"

#include <algorithm>
#include <mutex>

namespace baton::python {

namespace {

/// References that were let go without the GIL, to be released when it is next held.
class Orphans {
 public:
  static Orphans& of_process() {
    static auto* const orphans = new Orphans;
    return *orphans;
  }

  void adopt(const std::vector<PyObject*>& objects) {
    const std::lock_guard lock{mutex_};
    objects_.insert(objects_.end(), objects.begin(), objects.end());
  }

  void release() {
    std::unique_lock lock{mutex_};
    const auto objects = std::exchange(objects_, {});
    lock.unlock();
    std::ranges::for_each(objects, Py_DecRef);
  }

 private:
  std::mutex mutex_;
  std::vector<PyObject*> objects_;
};

}  // namespace

Tenancy::~Tenancy() {
  if (loaded_ && forks_before_ && forks_before_ != forks_made.load()) {
    const std::lock_guard lock{load_->mutex};
    load_->parked.push_back(std::move(held_));
    return;
  }
  try {
    if (const auto consumer = completer_.lock()) {
      complete(*consumer, false);
    }
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // After a fault or a fork; the consumer's next call reports it.
  }
  held_ = {};
  kept_.reset();
  if (loaded_) {
    load_->slots -= size_;
  }
  if (!stream_owners_.empty()) {
    Orphans::of_process().adopt(stream_owners_);
  }
}

void Tenancy::add_stream(std::intptr_t stream) {
  constexpr std::intptr_t legacy_default = 1;
  if (stream <= legacy_default) {
    return;  // Every lease has that one from the start.
  }
  const auto handle = reinterpret_cast<Stream>(stream);  // NOLINT(performance-no-int-to-ptr)
  std::visit(
      [&](auto& leased) {
        if constexpr (requires { leased.add_stream(handle); }) {
          leased.add_stream(handle);
        }
      },
      held_);
  if (kept_) {
    kept_->add_stream(handle);
  }
}

void Tenancy::add_current_streams() {
  if (device_ < 0) {
    return;
  }
  static const nb::handle current_streams = frameworks("current_streams");
  for (const nb::handle stream : nb::cast<nb::tuple>(current_streams(device_))) {
    if (nb::isinstance<nb::int_>(stream)) {
      add_stream(nb::cast<std::intptr_t>(stream));
    } else if (std::ranges::count(stream_owners_, stream.ptr()) == 0) {
      Orphans::of_process().release();
      add_stream(nb::cast<std::intptr_t>(stream.attr("ptr")));
      stream_owners_.push_back(stream.inc_ref().ptr());
    }
  }
}

void Tenancy::submit(Producer& producer) {
  if (auto* slots = std::get_if<SlotBatch>(&held_)) {
    producer.submit(std::move(*slots));
  } else if (auto* results = std::get_if<ResultBatch>(&held_)) {
    producer.submit(std::move(*results));
  } else {
    throw Error{ErrorCode::misuse, "only slots and results can be submitted"};
  }
  held_ = {};
}

void Tenancy::complete(Consumer& consumer, bool viewed) {
  auto* jobs = std::get_if<JobBatch>(&held_);
  if (jobs == nullptr) {
    throw Error{ErrorCode::misuse, "only jobs can be completed"};
  }
  if (viewed) {
    kept_ = consumer.complete_and_keep(std::move(*jobs));
  } else {
    consumer.complete(std::move(*jobs));
  }
  held_ = {};
}

void Tenancy::outlive_lease() {
  if ((kept_ || held_.index() != 0) && !std::exchange(loaded_, true)) {
    load_->slots += size_;
  }
}

}  // namespace baton::python

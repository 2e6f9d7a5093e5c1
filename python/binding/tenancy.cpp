#include "python/binding/tenancy.hpp"

#include <algorithm>
#include <mutex>

#include "python/binding/waiting.hpp"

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

/// Calls `action(batch)` unless the lease has been handed on.
template <class HeldOrConst, class Action>
void if_held(HeldOrConst& held, Action action) {
  std::visit(
      [&](auto& leased) {
        if constexpr (requires { leased.size(); }) {
          action(leased);
        }
      },
      held);
}

}  // namespace

void ViewedSlots::add(std::span<const std::size_t> slots) {
  const std::lock_guard lock{mutex_};
  for (const std::size_t slot : slots) {
    ++leases_[slot];
  }
  count_.store(leases_.size());
}

void ViewedSlots::remove(std::span<const std::size_t> slots) {
  const std::lock_guard lock{mutex_};
  for (const std::size_t slot : slots) {
    if (--leases_[slot] == 0) {
      leases_.erase(slot);
    }
  }
  count_.store(leases_.size());
}

Tenancy::~Tenancy() {
  held_ = {};
  kept_.reset();
  if (!viewed_slots_.empty()) {
    viewed_->remove(viewed_slots_);
  }
  if (!stream_owners_.empty()) {
    Orphans::of_process().adopt(stream_owners_);
  }
}

std::size_t Tenancy::size() const {
  std::size_t size = 0;
  if_held(held_, [&](const auto& leased) { size = leased.size(); });
  return size;
}

void Tenancy::add_stream(std::intptr_t stream) {
  constexpr std::intptr_t legacy_default = 1;
  if (stream < 0) {
    return;
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto handle = reinterpret_cast<Stream>(stream == legacy_default ? 0 : stream);
  if_held(held_, [&](auto& leased) { leased.add_stream(handle); });
  if (kept_) {
    kept_->add_stream(handle);
  }
}

void Tenancy::follow_current_streams() {
  if (std::exchange(streams_, Streams::current) == Streams::named) {
    add_stream(0);
  }
}

void Tenancy::add_current_streams() {
  if (device_ < 0 || streams_ == Streams::named) {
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

bool Tenancy::keep(std::size_t most) {
  if (!kept_) {
    if_held(held_, [&](const auto& leased) { kept_ = leased.keep(); });
    // Counted afterwards, so that of several processes that race, the last sees them all.
    if (kept_ && most < limits::slots && kept_->count_in_channel() > most) {
      kept_.reset();
    }
  }
  return kept_.has_value();
}

void Tenancy::count_as_viewed() {
  if (viewed_slots_.empty()) {
    if_held(held_, [&](const auto& leased) {
      for (const auto slot : leased) {
        viewed_slots_.push_back(slot.index());
      }
    });
    viewed_->add(viewed_slots_);
  }
}

void Tenancy::submit(Producer& producer, bool viewed) {
  auto* slots = std::get_if<SlotBatch>(&held_);
  auto* results = std::get_if<ResultBatch>(&held_);
  if (slots == nullptr && results == nullptr) {
    throw Error{ErrorCode::misuse, "only slots and results can be submitted"};
  }
  if (viewed && keep()) {
    count_as_viewed();
  }
  if (slots != nullptr) {
    producer.submit(std::move(*slots));
  } else if (producer.max_queued() == 0) {
    producer.submit(std::move(*results));
  } else {
    wait_unlocked([&] { producer.submit(std::move(*results)); });
  }
  held_ = {};
}

void Tenancy::complete(Consumer& consumer, bool viewed) {
  auto* jobs = std::get_if<JobBatch>(&held_);
  if (jobs == nullptr) {
    throw Error{ErrorCode::misuse, "only jobs can be completed"};
  }
  if (viewed && keep()) {
    count_as_viewed();
  }
  consumer.complete(std::move(*jobs));
  held_ = {};
}

void Tenancy::release(bool viewed) {
  if (viewed) {
    count_as_viewed();
  }
  try {
    auto* jobs = std::get_if<JobBatch>(&held_);
    if (const auto consumer = consumer_.lock(); consumer && jobs != nullptr) {
      taken ? complete(*consumer, viewed) : consumer->requeue(std::move(*jobs));
      held_ = {};
    } else if (viewed && std::holds_alternative<SlotBatch>(held_) && keep()) {
      held_ = {};  // Held on, it would take up room under `max_queued`.
    }
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
    // After a fault or a fork, or during a capture. The lease is dropped with its last view
    // instead.
  }
}

}  // namespace baton::python

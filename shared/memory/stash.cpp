#include <baton/stash.hpp>
#include <baton/support/fail.hpp>
#include <new>

#include "shared/backend/stash_backend.hpp"

namespace baton {

using namespace detail;

void Completion::add_stream(Stream stream) {
  if (device_ >= 0) {
    events_.push_back(record_event(device_, stream));
  }
}

bool Completion::is_done() {
  std::erase_if(events_, [this](const SharedEvent& event) {
    return event_has_passed(device_, event, false);
  });
  return events_.empty();
}

void Completion::wait() {
  for (; !events_.empty(); events_.pop_back()) {
    event_has_passed(device_, events_.back(), true);
  }
}

Stash::Stash(std::size_t bytes, int device) : work_{device} {
  if (bytes == 0) {
    return;
  }
  data_ = device >= 0 ? allocate_stash(device, bytes) : new (std::nothrow) std::byte[bytes];
  if (data_ == nullptr) {
    fail(ErrorCode::out_of_memory, "cannot allocate ", readable_bytes(bytes));
  }
}

Stash::~Stash() {
  if (work_.device_ < 0) {
    delete[] data_;
  } else if (data_ != nullptr) {
    free_stash(work_.device_, data_, work_.events_);
  }
}

}  // namespace baton

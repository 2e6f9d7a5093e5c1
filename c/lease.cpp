#include "c/lease.hpp"

#include <tuple>
#include <utility>

using namespace baton;
using namespace baton::c;

static_assert(BATON_MAX_BATCH == limits::batch);
static_assert(BATON_OUTCOME_DONE == std::to_underlying(Outcome::done) &&
              BATON_OUTCOME_FAILED == std::to_underlying(Outcome::failed) &&
              BATON_OUTCOME_LOST == std::to_underlying(Outcome::lost) &&
              BATON_OUTCOME_CANCELLED == std::to_underlying(Outcome::cancelled));

namespace {

/// Gives what a view's call with no arguments returns.
template <class View, auto call, class Output>
baton_code get_of_slot(const baton_lease* lease, size_t position, Output* output) {
  return on_slot<View>(lease, position, [&](const View& slot) {
    required(output, "output") = static_cast<Output>((slot.*call)());
  });
}

template <auto address_of, auto capacity_of>
baton_code get_memory(const baton_lease* lease, size_t position, void** data, size_t* capacity) {
  return on_slot(lease, position, [&](const ReadView& slot) {
    required(data, "data") = const_cast<void*>(address_of(slot));
    if (capacity != nullptr) {
      *capacity = (slot.*capacity_of)();
    }
  });
}

template <auto note_of>
baton_code get_note(const baton_lease* lease, size_t position, const void** bytes, size_t* size) {
  return on_slot(lease, position, [&](const ReadView& slot) {
    const std::span note = (slot.*note_of)();
    std::tie(required(bytes, "bytes"), required(size, "size")) =
        std::pair{note.data(), note.size()};
  });
}

std::span<const std::byte> to_note(const void* bytes, size_t size) {
  return required_array(static_cast<const std::byte*>(bytes), size, "bytes");
}

}  // namespace

baton_code baton_lease_create(baton_lease** lease) {
  return guarded([&] {
    baton_lease*& output = required(lease, "lease");
    output = new baton_lease;
  });
}

baton_code baton_lease_release(baton_lease* lease) {
  return guarded([&] { required(lease, "lease").release(); });
}

void baton_lease_destroy(baton_lease* lease) { delete lease; }

baton_code baton_lease_size(const baton_lease* lease, size_t* size) {
  return guarded([&] {
    required(lease, "lease").visit([&](const auto& held) { required(size, "size") = held.size(); });
  });
}

baton_code baton_lease_add_stream(baton_lease* lease, baton_stream stream) {
  return guarded([&] {
    required(lease, "lease").visit([&](auto& held) {
      if constexpr (requires { held.memory(); }) {
        held.memory().add_stream(stream);
      } else {
        held.add_stream(stream);
      }
    });
  });
}

baton_code baton_lease_data(const baton_lease* lease, size_t position, void** data,
                            size_t* capacity) {
  return get_memory<[](const ReadView& slot) { return slot.data(); }, &ReadView::capacity>(
      lease, position, data, capacity);
}

baton_code baton_lease_host_data(const baton_lease* lease, size_t position, void** data,
                                 size_t* capacity) {
  return get_memory<[](const ReadView& slot) { return slot.host_data(); },
                    &ReadView::host_capacity>(lease, position, data, capacity);
}

baton_code baton_lease_tag(const baton_lease* lease, size_t position, uint64_t* tag) {
  return get_of_slot<ReadView, &ReadView::tag>(lease, position, tag);
}

baton_code baton_lease_sequence(const baton_lease* lease, size_t position, uint64_t* sequence) {
  return get_of_slot<ReadView, &ReadView::sequence>(lease, position, sequence);
}

baton_code baton_lease_user_bytes(const baton_lease* lease, size_t position, const void** bytes,
                                  size_t* size) {
  return get_note<&ReadView::user_bytes>(lease, position, bytes, size);
}

baton_code baton_lease_reply(const baton_lease* lease, size_t position, const void** bytes,
                             size_t* size) {
  return get_note<&ReadView::reply>(lease, position, bytes, size);
}

baton_code baton_lease_set_tag(baton_lease* lease, size_t position, uint64_t tag) {
  return on_slot<WriteView>(lease, position, [&](const WriteView& slot) { slot.set_tag(tag); });
}

baton_code baton_lease_set_user_bytes(baton_lease* lease, size_t position, const void* bytes,
                                      size_t size) {
  return on_slot<WriteView>(
      lease, position, [&](const WriteView& slot) { slot.set_user_bytes(to_note(bytes, size)); });
}

baton_code baton_lease_set_deadline(baton_lease* lease, size_t position, baton_time deadline) {
  return on_slot<WriteView>(lease, position,
                            [&](const WriteView& slot) { slot.set_deadline(Timeout{deadline}); });
}

baton_code baton_lease_set_expiry(baton_lease* lease, size_t position, baton_time expiry) {
  return on_slot<WriteView>(lease, position,
                            [&](const WriteView& slot) { slot.set_expiry(Timeout{expiry}); });
}

baton_code baton_lease_set_repeatable(baton_lease* lease, size_t position, size_t retries) {
  return on_slot<WriteView>(lease, position,
                            [&](const WriteView& slot) { slot.set_repeatable(retries); });
}

baton_code baton_lease_set_reply(baton_lease* lease, size_t position, const void* bytes,
                                 size_t size) {
  return on_slot<JobView>(lease, position,
                          [&](const JobView& job) { job.set_reply(to_note(bytes, size)); });
}

baton_code baton_lease_fail(baton_lease* lease, size_t position, const char* message) {
  return on_slot<JobView>(lease, position,
                          [&](const JobView& job) { job.fail(required_text(message, "message")); });
}

baton_code baton_lease_missed(const baton_lease* lease, size_t position, uint64_t* missed) {
  return get_of_slot<SampleView, &SampleView::missed>(lease, position, missed);
}

baton_code baton_lease_outcome(const baton_lease* lease, size_t position, baton_outcome* outcome) {
  return get_of_slot<ResultView, &ResultView::outcome>(lease, position, outcome);
}

baton_code baton_lease_message(baton_lease* lease, size_t position, const char** message) {
  return on_slot<ResultView>(lease, position, [&](const ResultView& result) {
    const char*& output = required(message, "message");
    output = lease->keep_text(result.message());
  });
}

baton_code baton_lease_consumer_pid(const baton_lease* lease, size_t position, int* pid) {
  return get_of_slot<ResultView, &ResultView::consumer_pid>(lease, position, pid);
}

#include "c/handles.hpp"
#include "c/lease.hpp"
#include "c/options.hpp"

using namespace baton;
using namespace baton::c;

baton_code baton_producer_create(const char* name, const baton_channel_options* options,
                                 baton_producer** producer) {
  return open(name, producer, [&](auto text) { return Producer{text, to_options(options)}; });
}

baton_code baton_producer_attach(const char* name, const baton_client_options* options,
                                 baton_time timeout, baton_producer** producer) {
  return open(name, producer, [&](auto text) {
    return Producer::attach(text, to_options(options), Timeout{timeout});
  });
}

baton_code baton_producer_acquire(baton_producer* producer, baton_lease* lease, baton_stream stream,
                                  size_t most, size_t bytes, baton_time timeout) {
  return guarded([&] {
    return required(lease, "lease").fill([&] {
      return required(producer, "producer").acquire_batch(stream, most, bytes, Timeout{timeout});
    });
  });
}

baton_code baton_producer_reallocate(baton_producer* producer, baton_lease* lease, size_t position,
                                     size_t bytes, baton_time timeout) {
  return on_slot<WriteView>(lease, position, [&](const WriteView& slot) {
    return required(producer, "producer").reallocate(slot, bytes, Timeout{timeout});
  });
}

baton_code baton_producer_reallocate_host(baton_producer* producer, baton_lease* lease,
                                          size_t position, size_t bytes, baton_time timeout) {
  return on_slot<WriteView>(lease, position, [&](const WriteView& slot) {
    return required(producer, "producer").reallocate_host(slot, bytes, Timeout{timeout});
  });
}

baton_code baton_producer_submit(baton_producer* producer, baton_lease* lease) {
  return guarded([&] {
    Producer& self = required(producer, "producer");
    required(lease, "lease")
        .hand_on<WriteView>([&]<class View>(Batch<View>&& slots) { self.submit(std::move(slots)); },
                            [&](SharedLease& slots) { slots.submit(self); });
  });
}

baton_code baton_producer_collect(baton_producer* producer, baton_lease* lease, baton_stream stream,
                                  size_t most, baton_time timeout) {
  return guarded([&] {
    return required(lease, "lease").fill([&] {
      return required(producer, "producer").collect_batch(stream, most, Timeout{timeout});
    });
  });
}

baton_code baton_producer_cancel(baton_producer* producer, uint64_t tag, size_t* cancelled) {
  return guarded([&] { give_if_wanted(cancelled, required(producer, "producer").cancel(tag)); });
}

baton_code baton_producer_finish(baton_producer* producer) {
  return guarded([&] { required(producer, "producer").finish(); });
}

baton_code baton_producer_drain(baton_producer* producer, baton_time timeout) {
  return drain(producer, timeout);
}

baton_code baton_producer_wait_for_consumers(baton_producer* producer, size_t count,
                                             baton_time timeout) {
  return guarded([&] {
    return ok_or_timed_out(
        required(producer, "producer").wait_for_consumers(count, Timeout{timeout}));
  });
}

baton_code baton_producer_wait_for_producers(baton_producer* producer, size_t count,
                                             baton_time timeout) {
  return guarded([&] {
    return ok_or_timed_out(
        required(producer, "producer").wait_for_producers(count, Timeout{timeout}));
  });
}

baton_code baton_producer_consumers(const baton_producer* producer, size_t* count) {
  return get(producer, &Producer::consumers, count);
}

baton_code baton_producer_outstanding(const baton_producer* producer, size_t* count) {
  return get(producer, &Producer::outstanding, count);
}

baton_code baton_producer_overdue(const baton_producer* producer, baton_overdue_job* jobs,
                                  size_t room, size_t* count) {
  return guarded([&] {
    size_t& output = required(count, "count");
    output = give_some(required_array(jobs, room, "jobs"), required(producer, "producer").overdue(),
                       [](const OverdueJob& job) {
                         return baton_overdue_job{job.tag, job.age.count(), job.consumer_pid};
                       });
  });
}

baton_code baton_producer_close(baton_producer* producer, baton_time drain_timeout,
                                size_t* cancelled) {
  return close(producer, drain_timeout, cancelled);
}

baton_code baton_producer_flush(baton_producer* producer, baton_time timeout) {
  return flush(producer, timeout);
}

baton_code baton_producer_constant(const baton_producer* producer, const char* name,
                                   DLManagedTensorVersioned** managed) {
  return get_constant(producer, name, managed);
}

baton_code baton_producer_device(const baton_producer* producer, int* device) {
  return get(producer, &Producer::device, device);
}

baton_code baton_producer_fileno(baton_producer* producer, int* descriptor) {
  return get(producer, &Producer::fileno, descriptor);
}

baton_code baton_producer_acquire_fileno(baton_producer* producer, int* descriptor) {
  return get(producer, &Producer::acquire_fileno, descriptor);
}

baton_code baton_producer_interrupt(const baton_producer* producer) { return interrupt(producer); }

baton_code baton_producer_leave(baton_producer* producer) { return leave(producer); }

void baton_producer_destroy(baton_producer* producer) { delete producer; }

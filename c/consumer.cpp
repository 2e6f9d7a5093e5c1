#include "c/handles.hpp"
#include "c/lease.hpp"
#include "c/options.hpp"

using namespace baton;
using namespace baton::c;

baton_code baton_consumer_attach(const char* name, const baton_consumer_options* options,
                                 baton_time timeout, baton_consumer** consumer) {
  return open(name, consumer,
              [&](auto text) { return Consumer{text, to_options(options), Timeout{timeout}}; });
}

baton_code baton_consumer_receive(baton_consumer* consumer, baton_lease* lease, baton_stream stream,
                                  size_t most, baton_time timeout, baton_time linger) {
  return guarded([&] {
    return required(lease, "lease").fill([&] {
      return required(consumer, "consumer")
          .receive_batch(stream, most, Timeout{timeout}, Timeout{linger});
    });
  });
}

baton_code baton_consumer_stack(baton_consumer* consumer, baton_lease* lease,
                                DLManagedTensorVersioned** managed) {
  return guarded([&] {
    auto& output = required(managed, "managed");
    SharedLease& jobs = required(lease, "lease").shared();
    const Stacked rows = jobs.stack(required(consumer, "consumer"));
    output = lend(jobs.view(), rows.data, rows.tensor, jobs.memory().device(), false);
  });
}

baton_code baton_consumer_reallocate(baton_consumer* consumer, baton_lease* lease, size_t position,
                                     size_t bytes, baton_time timeout) {
  return on_slot<JobView>(lease, position, [&](const JobView& job) {
    return required(consumer, "consumer").reallocate(job, bytes, Timeout{timeout});
  });
}

baton_code baton_consumer_reallocate_host(baton_consumer* consumer, baton_lease* lease,
                                          size_t position, size_t bytes, baton_time timeout) {
  return on_slot<JobView>(lease, position, [&](const JobView& job) {
    return required(consumer, "consumer").reallocate_host(job, bytes, Timeout{timeout});
  });
}

baton_code baton_consumer_complete(baton_consumer* consumer, baton_lease* lease) {
  return guarded([&] {
    Consumer& self = required(consumer, "consumer");
    required(lease, "lease")
        .hand_on<JobView>([&](JobBatch&& jobs) { self.complete(std::move(jobs)); },
                          [&](SharedLease& jobs) { jobs.complete(self); });
  });
}

baton_code baton_consumer_requeue(baton_consumer* consumer, baton_lease* lease) {
  return guarded([&] {
    Consumer& self = required(consumer, "consumer");
    required(lease, "lease")
        .hand_on<JobView>([&](JobBatch&& jobs) { self.requeue(std::move(jobs)); },
                          [&](SharedLease& jobs) { jobs.requeue(self); });
  });
}

baton_code baton_consumer_flush(baton_consumer* consumer, baton_time timeout) {
  return flush(consumer, timeout);
}

baton_code baton_consumer_constant(const baton_consumer* consumer, const char* name,
                                   DLManagedTensorVersioned** managed) {
  return get_constant(consumer, name, managed);
}

baton_code baton_consumer_device(const baton_consumer* consumer, int* device) {
  return get(consumer, &Consumer::device, device);
}

baton_code baton_consumer_fileno(baton_consumer* consumer, int* descriptor) {
  return get(consumer, &Consumer::fileno, descriptor);
}

baton_code baton_consumer_interrupt(const baton_consumer* consumer) { return interrupt(consumer); }

baton_code baton_consumer_leave(baton_consumer* consumer) { return leave(consumer); }

void baton_consumer_destroy(baton_consumer* consumer) { delete consumer; }

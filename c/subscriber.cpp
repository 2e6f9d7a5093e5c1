#include "c/handles.hpp"
#include "c/lease.hpp"
#include "c/options.hpp"

using namespace baton;
using namespace baton::c;

baton_code baton_subscriber_attach(const char* name, const baton_subscriber_options* options,
                                   baton_time timeout, baton_subscriber** subscriber) {
  return open(name, subscriber,
              [&](auto text) { return Subscriber{text, to_options(options), Timeout{timeout}}; });
}

baton_code baton_subscriber_receive(baton_subscriber* subscriber, baton_lease* lease,
                                    baton_stream stream, size_t most, baton_time timeout) {
  return guarded([&] {
    return required(lease, "lease").fill([&] {
      return required(subscriber, "subscriber").receive_batch(stream, most, Timeout{timeout});
    });
  });
}

baton_code baton_subscriber_flush(baton_subscriber* subscriber, baton_time timeout) {
  return flush(subscriber, timeout);
}

baton_code baton_subscriber_constant(const baton_subscriber* subscriber, const char* name,
                                     DLManagedTensorVersioned** managed) {
  return get_constant(subscriber, name, managed);
}

baton_code baton_subscriber_device(const baton_subscriber* subscriber, int* device) {
  return get(subscriber, &Subscriber::device, device);
}

baton_code baton_subscriber_fileno(baton_subscriber* subscriber, int* descriptor) {
  return get(subscriber, &Subscriber::fileno, descriptor);
}

baton_code baton_subscriber_interrupt(const baton_subscriber* subscriber) {
  return interrupt(subscriber);
}

baton_code baton_subscriber_leave(baton_subscriber* subscriber) { return leave(subscriber); }

void baton_subscriber_destroy(baton_subscriber* subscriber) { delete subscriber; }

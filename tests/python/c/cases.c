// Tests of the C interface with both ends of a channel in one process.
//
// usage: c_cases CASE NAME cpu|cuda
#include <poll.h>
#include <pthread.h>

#include "tests/python/c/checks.h"

#define INVALID BATON_ERROR_INVALID_ARGUMENT
#define MISUSE BATON_ERROR_MISUSE

static const char* name;
static baton_channel_options options;
static baton_channel* channel;
static baton_producer* producer;
static baton_consumer* consumer;
static baton_subscriber* subscriber;
static baton_lease* slots;
static baton_lease* jobs;

static void open_queue(void) {
  OK(baton_producer_create(name, &options, &producer));
  OK(baton_consumer_attach(name, NULL, PATIENCE, &consumer));
}

static void acquire(size_t count) {
  OK(baton_producer_acquire(producer, slots, NULL, count, 0, PATIENCE));
  CHECK(size_of_lease(slots) == count);
}

static void send_tag(uint64_t tag) {
  acquire(1);
  OK(baton_lease_set_tag(slots, 0, tag));
  OK(baton_producer_submit(producer, slots));
}

static void receive(size_t count) {
  OK(baton_consumer_receive(consumer, jobs, NULL, count, PATIENCE, PATIENCE));
  CHECK(size_of_lease(jobs) == count);
}

static void collect(void) {
  OK(baton_lease_release(slots));
  OK(baton_producer_collect(producer, slots, NULL, 1, PATIENCE));
}

static void bad_options(void) {
  baton_channel_options bad = {0};
  GIVES(baton_producer_create(name, &bad, &producer), INVALID, "init function");
  GIVES(baton_channel_options_init(&bad, 3), INVALID, "size of 3");
  GIVES(baton_channel_options_init(&bad, sizeof bad + 8), BATON_ERROR_INCOMPATIBLE, "newer");
  bad = options;
  bad.backend = BATON_BACKEND_HOST + 1;
  GIVES(baton_producer_create(name, &bad, &producer), INVALID, "`backend` cannot be 4");
  bad = options;
  bad.dispatch = -1;
  GIVES(baton_channel_create(name, &bad, &channel), INVALID, "`dispatch` cannot be -1");
  bad = options;
  bad.constant_count = 1;
  GIVES(baton_producer_create(name, &bad, &producer), INVALID, "`constants` is null");
  const baton_constant without_data = {"b", {BATON_INT32, 0, NULL, NULL}, NULL};
  bad.constants = &without_data;
  GIVES(baton_producer_create(name, &bad, &producer), INVALID, "");
  GIVES(baton_producer_create("a/b", &options, &producer), INVALID, "a/b");
  GIVES(baton_producer_create(name, &options, NULL), INVALID, "null");
  GIVES(baton_consumer_attach(name, NULL, 0, &consumer), BATON_TIMED_OUT, name);
  GIVES(baton_producer_attach(name, NULL, 0, &producer), BATON_TIMED_OUT, "timed out");
  CHECK(!producer && !consumer && !channel);
  open_queue();
  GIVES(baton_channel_create(name, &options, &channel), BATON_ERROR_NAME_IN_USE, name);
}

static void options_of_an_older_header(void) {
  const size_t older = offsetof(baton_channel_options, stages);
  const int backend = options.backend;
  memset(&options, 0xff, sizeof options);
  OK(baton_channel_options_init(&options, older));
  CHECK(options.slots == 64 && options.results && options.stages == SIZE_MAX);
  options.backend = backend;
  options.slots = 3;
  open_queue();
  OK(baton_producer_acquire(producer, slots, NULL, BATON_MAX_BATCH, 0, PATIENCE));
  CHECK(size_of_lease(slots) == 3);
}

static void misused_leases(void) {
  open_queue();
  uint64_t tag = 7;
  baton_outcome outcome;
  struct DLManagedTensorVersioned* managed = NULL;
  GIVES(baton_producer_acquire(producer, slots, NULL, 0, 0, 0), INVALID, "at least one");
  GIVES(baton_producer_acquire(producer, slots, NULL, 1, SIZE_MAX, 0), INVALID, "");
  GIVES(baton_producer_acquire(NULL, slots, NULL, 1, 0, 0), INVALID, "`producer` is null");
  // The second time, each lease has lent a DLPack tensor, which changes how it is held.
  for (int lent = 0; lent < 2; ++lent) {
    acquire(1);
    if (lent) {
      OK(baton_lease_to_dlpack(slots, 0, NULL, &managed));
      baton_dlpack_destroy(managed);
    }
    GIVES(baton_producer_acquire(producer, slots, NULL, 1, 0, 0), MISUSE, "still holds");
    GIVES(baton_lease_tag(slots, 1, &tag), MISUSE, "no slot 1");
    GIVES(baton_lease_tag(slots, 0, NULL), INVALID, "null");
    GIVES(baton_lease_set_user_bytes(slots, 0, NULL, 1), INVALID, "`bytes` is null");
    GIVES(baton_lease_outcome(slots, 0, &outcome), MISUSE, "another kind");
    GIVES(baton_consumer_complete(consumer, slots), MISUSE, "");
    OK(baton_lease_add_stream(slots, NULL));
    OK(baton_producer_submit(producer, slots));
    GIVES(baton_producer_submit(producer, slots), MISUSE, "empty");
    GIVES(baton_lease_tag(slots, 0, &tag), MISUSE, "empty");
    GIVES(baton_lease_to_dlpack(slots, 0, NULL, &managed), MISUSE, "empty");
    CHECK(tag == 7);

    receive(1);
    if (lent) {
      OK(baton_lease_to_dlpack(jobs, 0, NULL, &managed));
      baton_dlpack_destroy(managed);
    }
    baton_consumer* other = NULL;
    OK(baton_consumer_attach(name, NULL, PATIENCE, &other));
    GIVES(baton_consumer_complete(other, jobs), MISUSE, "another producer or consumer");
    GIVES(baton_consumer_reallocate(other, jobs, 0, 1024, 0), MISUSE, "");
    baton_consumer_destroy(other);
    GIVES(baton_lease_set_tag(jobs, 0, 1), MISUSE, "another kind");
    GIVES(baton_producer_submit(producer, jobs), MISUSE, "");
    OK(baton_consumer_requeue(consumer, jobs));
    receive(1);
    OK(baton_lease_release(jobs));
    collect();
    CHECK(outcome_of(slots, 0) == BATON_OUTCOME_FAILED);
    OK(baton_lease_release(slots));
  }
}

static void bad_tensors(void) {
  open_queue();
  acquire(1);
  const int64_t ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
  const int64_t lengths[] = {-1, 1 << 20};
  baton_tensor tensor;
  const char* text = NULL;
  // 256 would pass for the first type if it were cut to a byte.
  GIVES(baton_lease_describe(slots, 0, &(baton_layout){256, 1, ones, NULL}), INVALID, "dtype");
  GIVES(baton_lease_describe(slots, 0, &(baton_layout){0, 9, ones, NULL}), INVALID, "at most 8");
  GIVES(baton_lease_describe(slots, 0, &(baton_layout){0, 1, NULL, NULL}), INVALID, "`shape`");
  GIVES(baton_lease_describe(slots, 0, &(baton_layout){0, 1, lengths, NULL}), INVALID, "negative");
  GIVES(baton_lease_describe(slots, 0, &(baton_layout){0, 1, lengths + 1, NULL}), INVALID, "fit");
  GIVES(baton_lease_add_tensor(slots, 0, "x", &(baton_layout){0}, NULL), INVALID, "`data`");
  GIVES(baton_lease_tensor(slots, 0, "x", &tensor), INVALID, "\"x\"");
  OK(baton_lease_add_tensor(slots, 0, "x", &(baton_layout){0}, &tensor.data));
  GIVES(baton_lease_tensor_name(slots, 0, 1, &text), INVALID, "no tensor 1");
  size_t count = 0;
  CHECK(baton_lease_tensor_count(slots, 0, &count) == BATON_OK && count == 1);
  OK(baton_lease_clear_tensors(slots, 0));
  CHECK(baton_lease_tensor_count(slots, 0, &count) == BATON_OK && count == 0);
}

static void* wait_for_a_job(void* code) {
  *(baton_code*)code = baton_consumer_receive(consumer, jobs, NULL, 1, PATIENCE, 0);
  return NULL;
}

static void leaving(void) {
  open_queue();
  pthread_t thread;
  baton_code code = BATON_OK;
  int device = 0;
  CHECK(pthread_create(&thread, NULL, wait_for_a_job, &code) == 0);
  OK(baton_producer_wait_for_consumers(producer, 1, PATIENCE));
  OK(baton_consumer_leave(consumer));
  pthread_join(thread, NULL);
  CHECK(code == BATON_CLOSED);
  CHECK(strcmp(baton_last_message(), "") == 0);  // That was the other thread's.
  GIVES(baton_consumer_device(consumer, &device), BATON_CLOSED, "closed");

  acquire(1);
  OK(baton_lease_set_tag(slots, 0, 5));
  OK(baton_producer_leave(producer));
  GIVES(baton_producer_submit(producer, slots), BATON_CLOSED, "closed");
  baton_producer_destroy(producer);
  producer = NULL;
  CHECK(tag_of(slots, 0) == 5);
}

static bool is_readable(int descriptor, int milliseconds) {
  return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, milliseconds) == 1;
}

static void descriptors(void) {
  open_queue();
  int room = -1;
  int work = -1;
  int results = -1;
  OK(baton_producer_acquire_fileno(producer, &room));
  OK(baton_consumer_fileno(consumer, &work));
  OK(baton_producer_fileno(producer, &results));
  CHECK(is_readable(room, 60000) && !is_readable(work, 0) && !is_readable(results, 0));
  send_tag(1);
  CHECK(is_readable(work, 60000) && !is_readable(results, 0));
  receive(1);
  OK(baton_consumer_complete(consumer, jobs));
  CHECK(is_readable(results, 60000));
  OK(baton_producer_interrupt(producer));
  GIVES(baton_producer_collect(producer, slots, NULL, 1, PATIENCE), BATON_INTERRUPTED, "interrupt");
  collect();
}

static void a_dlpack_tensor_keeps_its_slot(void) {
  options.slots = 1;
  open_queue();
  send_tag(1);
  receive(1);
  struct DLManagedTensorVersioned* managed = NULL;
  OK(baton_lease_to_dlpack(jobs, 0, NULL, &managed));
  OK(baton_consumer_complete(consumer, jobs));
  collect();
  OK(baton_lease_release(slots));
  CHECK(baton_producer_acquire(producer, slots, NULL, 1, 0, 20 * BATON_MILLISECOND) > BATON_OK);
  baton_dlpack_destroy(managed);
  acquire(1);
}

static void reconnecting(void) {
  baton_consumer_options following;
  OK(baton_consumer_options_init(&following, sizeof following));
  following.reconnect = true;
  OK(baton_producer_create(name, &options, &producer));
  OK(baton_consumer_attach(name, &following, PATIENCE, &consumer));
  baton_producer_destroy(producer);
  CHECK(baton_consumer_receive(consumer, jobs, NULL, 1, PATIENCE, 0) == BATON_CLOSED);
  OK(baton_producer_create(name, &options, &producer));
  CHECK(baton_consumer_receive(consumer, jobs, NULL, 1, PATIENCE, 0) == BATON_RECONNECTED);
  send_tag(1);
  receive(1);
}

static void batches(void) {
  open_queue();
  const int64_t shape[] = {2, 3};
  const int64_t strides[] = {1, 2};
  size_t count = 0;
  baton_tensor runs[2] = {0};
  acquire(3);
  for (size_t slot = 0; slot < 3; ++slot) {
    const int dtype = slot < 2 ? BATON_FLOAT32 : BATON_INT8;
    OK(baton_lease_describe(slots, slot, &(baton_layout){dtype, 2, shape, strides}));
  }
  OK(baton_lease_runs(slots, runs, 1, &count));
  CHECK(count == 2 && runs[0].shape[0] == 2 && runs[0].strides[0] == 64 && !runs[1].data);
  OK(baton_producer_submit(producer, slots));
  CHECK(baton_producer_outstanding(producer, &count) == BATON_OK && count == 3);

  receive(2);
  struct DLManagedTensorVersioned* managed = NULL;
  baton_tensor stack;
  OK(baton_consumer_stack(consumer, jobs, &managed));
  OK(baton_dlpack_read(managed, &stack, NULL));
  CHECK(stack.dtype == BATON_FLOAT32 && stack.rank == 3 && stack.shape[0] == 2);
  CHECK(stack.shape[2] == 3 && stack.strides[2] == 2);
  baton_dlpack_destroy(managed);
  OK(baton_lease_fail(jobs, 1, "the second"));
  OK(baton_consumer_complete(consumer, jobs));
  OK(baton_consumer_flush(consumer, PATIENCE));
  OK(baton_producer_collect(producer, slots, NULL, 8, PATIENCE));
  CHECK(outcome_of(slots, 0) == BATON_OUTCOME_DONE && outcome_of(slots, 1) == BATON_OUTCOME_FAILED);
  OK(baton_producer_submit(producer, slots));
  receive(3);
}

static void reallocation(void) {
  open_queue();
  void* data = NULL;
  size_t capacity = 0;
  acquire(1);
  OK(baton_producer_reallocate(producer, slots, 0, 5000, PATIENCE));
  OK(baton_producer_reallocate_host(producer, slots, 0, 6, PATIENCE));
  OK(baton_lease_host_data(slots, 0, &data, NULL));
  memcpy(data, "hello", 6);
  OK(baton_producer_submit(producer, slots));
  receive(1);
  CHECK(baton_lease_data(jobs, 0, &data, &capacity) == BATON_OK && capacity == 5000);
  OK(baton_lease_host_data(jobs, 0, &data, &capacity));
  CHECK(capacity == 6 && strcmp(data, "hello") == 0);
  OK(baton_consumer_reallocate_host(consumer, jobs, 0, 700, PATIENCE));
  CHECK(baton_lease_host_data(jobs, 0, &data, &capacity) == BATON_OK && capacity == 700);
}

static void a_client_and_its_late_jobs(void) {
  const baton_constant constant = {"b", {BATON_INT16, 0, NULL, NULL}, &(int16_t){3}};
  options.constants = &constant;
  options.constant_count = 1;
  OK(baton_channel_create(name, &options, &channel));
  OK(baton_producer_attach(name, NULL, PATIENCE, &producer));
  OK(baton_producer_wait_for_producers(producer, 1, PATIENCE));
  GIVES(baton_producer_wait_for_consumers(producer, 1, 0), BATON_TIMED_OUT, "");
  struct DLManagedTensorVersioned* managed = NULL;
  baton_tensor tensor;
  OK(baton_producer_constant(producer, "b", &managed));
  CHECK(baton_dlpack_read(managed, &tensor, NULL) == BATON_OK && tensor.bytes == 2);
  baton_dlpack_destroy(managed);

  acquire(1);
  OK(baton_lease_set_expiry(slots, 0, 1));
  OK(baton_producer_submit(producer, slots));
  collect();
  CHECK(outcome_of(slots, 0) == BATON_OUTCOME_CANCELLED);
  OK(baton_lease_release(slots));

  acquire(1);
  OK(baton_lease_set_tag(slots, 0, 8));
  OK(baton_lease_set_deadline(slots, 0, 1));
  GIVES(baton_lease_set_repeatable(slots, 0, 256), INVALID, "255");
  OK(baton_producer_submit(producer, slots));
  GIVES(baton_producer_collect(producer, slots, NULL, 1, PATIENCE), BATON_OVERDUE, "overdue");
  baton_overdue_job late;
  size_t count = 0;
  CHECK(baton_producer_overdue(producer, &late, 1, &count) == BATON_OK && count == 1);
  CHECK(late.tag == 8 && late.age > 0 && late.consumer_pid == 0);
  GIVES(baton_channel_drain(channel, 0), BATON_TIMED_OUT, "");
  CHECK(baton_producer_cancel(producer, 8, &count) == BATON_OK && count == 1);
  OK(baton_producer_drain(producer, PATIENCE));
  send_tag(9);
  send_tag(10);
  CHECK(baton_channel_close(channel, 0, &count) == BATON_OK && count == 2);
}

static void the_latest_of_a_broadcast(void) {
  options.broadcast = true;
  OK(baton_producer_create(name, &options, &producer));
  baton_subscriber_options wishes;
  OK(baton_subscriber_options_init(&wishes, sizeof wishes));
  wishes.delivery = BATON_DELIVERY_LATEST;
  OK(baton_subscriber_attach(name, &wishes, PATIENCE, &subscriber));
  for (uint64_t tag = 1; tag <= 3; ++tag) {
    send_tag(tag);
    OK(baton_producer_flush(producer, PATIENCE));
  }
  uint64_t missed = 0;
  int descriptor = -1;
  CHECK(baton_subscriber_fileno(subscriber, &descriptor) == BATON_OK &&
        is_readable(descriptor, 60000));
  OK(baton_subscriber_interrupt(subscriber));
  CHECK(baton_subscriber_receive(subscriber, jobs, NULL, 1, PATIENCE) == BATON_INTERRUPTED);
  OK(baton_subscriber_receive(subscriber, jobs, NULL, 1, PATIENCE));
  CHECK(tag_of(jobs, 0) == 3 && baton_lease_missed(jobs, 0, &missed) == BATON_OK && missed == 2);
  GIVES(baton_lease_clear_tensors(jobs, 0), MISUSE, "another kind");
  OK(baton_lease_release(jobs));
  OK(baton_producer_finish(producer));
  GIVES(baton_subscriber_receive(subscriber, jobs, NULL, 1, PATIENCE), BATON_FINISHED, "finished");
}

// test_c_programs.py finds the cases by this macro.
#define CASE(function)                   \
  if (strcmp(argv[1], #function) == 0) { \
    run = function;                      \
  }

int main(int argc, char** argv) {
  CHECK(argc == 4);
  void (*run)(void) = NULL;
  CASE(bad_options)
  CASE(options_of_an_older_header)
  CASE(misused_leases)
  CASE(bad_tensors)
  CASE(leaving)
  CASE(descriptors)
  CASE(a_dlpack_tensor_keeps_its_slot)
  CASE(reconnecting)
  CASE(batches)
  CASE(reallocation)
  CASE(a_client_and_its_late_jobs)
  CASE(the_latest_of_a_broadcast)
  CHECK(run != NULL);

  name = argv[2];
  OK(baton_channel_options_init(&options, sizeof options));
  options.backend = strcmp(argv[3], "cpu") == 0 ? BATON_BACKEND_HOST : BATON_BACKEND_AUTOMATIC;
  options.slots = 8;
  options.slot_bytes = 256;
  options.drain_timeout = 0;
  OK(baton_lease_create(&slots));
  OK(baton_lease_create(&jobs));
  run();
  baton_lease_destroy(jobs);
  baton_lease_destroy(slots);
  baton_subscriber_destroy(subscriber);
  baton_consumer_destroy(consumer);
  baton_producer_destroy(producer);
  baton_channel_destroy(channel);
  return 0;
}

// The other end of a Python test's channel, in the C that is also C++17. It prints what it sees.
//
// usage: peer consume|subscribe|produce NAME cpu|cuda
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>
#if BATON_WITH_CUDA
#include <cuda_runtime_api.h>
#endif

#include "tests/python/c/checks.h"

enum { length = 4, tag_to_fail = 100, tag_to_hold = 101, tag_to_grow = 102 };

static bool on_gpu;
static baton_stream stream;
static baton_consumer* consumer;
static baton_lease* lease;
static const int64_t shape[] = {length};
static const baton_layout row = {BATON_INT32, 1, shape, NULL};

/// Copies one row. On a GPU it uses this program's own CUDA runtime, beside the library's.
static void copy_row(void* target, const void* source) {
#if BATON_WITH_CUDA
  if (on_gpu) {
    CHECK(cudaMemcpyAsync(target, source, sizeof(int32_t[length]), cudaMemcpyDefault, stream) ==
          cudaSuccess);
    CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
    return;
  }
#endif
  memcpy(target, source, sizeof(int32_t[length]));
}

static void print_row(const void* data) {
  int32_t values[length];
  copy_row(values, data);
  for (int i = 0; i < length; ++i) {
    printf(" %d", values[i]);
  }
}

static void print_ending(baton_code code) { printf("ended %d %s\n", code, baton_last_message()); }

/// Adds `addend` to the job's row, and replies with its user bytes.
static void work_on(size_t job, const int32_t* addend) {
  const uint64_t tag = tag_of(lease, job);
  if (tag == tag_to_fail) {
    OK(baton_lease_fail(lease, job, "not this one"));
    return;
  }
  if (tag == tag_to_hold) {
    puts("holding");
    pause();
  }
  baton_tensor tensor;
  OK(baton_lease_tensor(lease, job, NULL, &tensor));
  CHECK(tensor.dtype == BATON_INT32 && tensor.rank == 1 && tensor.shape[0] == length);
  int32_t values[length];
  copy_row(values, tensor.data);
  for (int i = 0; i < length; ++i) {
    values[i] += addend[i];
  }
  if (tag == tag_to_grow) {
    OK(baton_consumer_reallocate(consumer, lease, job, 1 << 20, PATIENCE));
    OK(baton_lease_add_tensor(lease, job, "sum", &row, &tensor.data));
  }
  copy_row(tensor.data, values);
  const void* bytes = NULL;
  size_t size = 0;
  OK(baton_lease_user_bytes(lease, job, &bytes, &size));
  OK(baton_lease_set_reply(lease, job, bytes, size));
}

static void interrupt_consumer(int number) {
  (void)number;
  baton_consumer_interrupt(consumer);  // NOLINT(bugprone-signal-handler): it is made for this
}

static void consume(const char* name) {
  OK(baton_consumer_attach(name, NULL, PATIENCE, &consumer));
  signal(SIGTERM, interrupt_consumer);
  struct DLManagedTensorVersioned* constant = NULL;
  baton_tensor tensor;
  int32_t addend[length];
  int device = 0;
  OK(baton_consumer_constant(consumer, "b", &constant));
  OK(baton_dlpack_read(constant, &tensor, &device));
  CHECK(device == (on_gpu ? 0 : -1));
  copy_row(addend, tensor.data);
  baton_dlpack_destroy(constant);

  baton_code code = BATON_OK;
  while ((code = baton_consumer_receive(consumer, lease, stream, 8, PATIENCE, 0)) == BATON_OK) {
    for (size_t job = 0; job < size_of_lease(lease); ++job) {
      work_on(job, addend);
    }
    OK(baton_consumer_complete(consumer, lease));
  }
  print_ending(code);
  baton_consumer_destroy(consumer);
}

static void subscribe(const char* name) {
  baton_subscriber* subscriber = NULL;
  OK(baton_subscriber_attach(name, NULL, PATIENCE, &subscriber));
  baton_code code = BATON_OK;
  while ((code = baton_subscriber_receive(subscriber, lease, stream, 1, PATIENCE)) == BATON_OK) {
    const char* tensor_name = NULL;
    baton_tensor tensor;
    uint64_t sequence = 0;
    OK(baton_lease_sequence(lease, 0, &sequence));
    OK(baton_lease_tensor_name(lease, 0, 1, &tensor_name));
    OK(baton_lease_tensor(lease, 0, tensor_name, &tensor));
    printf("%" PRIu64 " %s", sequence, tensor_name);
    print_row(tensor.data);
    puts("");
    OK(baton_lease_release(lease));
  }
  print_ending(code);
  baton_subscriber_destroy(subscriber);
}

static void print_result(void) {
  const char* message = NULL;
  const void* reply = NULL;
  size_t size = 0;
  int pid = 0;
  void* data = NULL;
  OK(baton_lease_message(lease, 0, &message));
  OK(baton_lease_reply(lease, 0, &reply, &size));
  OK(baton_lease_consumer_pid(lease, 0, &pid));
  printf("%" PRIu64 " %d %d %.*s%s", tag_of(lease, 0), outcome_of(lease, 0), pid, (int)size,
         size == 0 ? "" : (const char*)reply, message);
  if (outcome_of(lease, 0) == BATON_OUTCOME_LOST) {
    GIVES(baton_lease_data(lease, 0, &data, NULL), BATON_ERROR_MISUSE, "has no memory");
  } else {
    OK(baton_lease_data(lease, 0, &data, NULL));
    print_row(data);
  }
  puts("");
}

/// For each number on stdin, submits a job with that tag and prints its result.
static void produce(const char* name) {
  baton_channel_options options;
  OK(baton_channel_options_init(&options, sizeof options));
  options.backend = on_gpu ? BATON_BACKEND_AUTOMATIC : BATON_BACKEND_HOST;
  baton_producer* producer = NULL;
  OK(baton_producer_create(name, &options, &producer));
  char line[32];
  while (fgets(line, sizeof line, stdin)) {
    const int32_t tag = (int32_t)strtol(line, NULL, 10);
    const int32_t values[length] = {tag, 1, 2, 3};
    void* data = NULL;
    OK(baton_producer_acquire(producer, lease, stream, 1, sizeof values, PATIENCE));
    OK(baton_lease_describe(lease, 0, &row));
    OK(baton_lease_data(lease, 0, &data, NULL));
    copy_row(data, values);
    OK(baton_lease_set_tag(lease, 0, tag));
    OK(baton_lease_set_user_bytes(lease, 0, "hello", 5));
    OK(baton_producer_submit(producer, lease));
    OK(baton_producer_collect(producer, lease, stream, 1, PATIENCE));
    print_result();
    OK(baton_lease_release(lease));
  }
  baton_producer_destroy(producer);
}

int main(int argc, char** argv) {
  CHECK(argc == 4);
  setvbuf(stdout, NULL, _IOLBF, 0);
  on_gpu = strcmp(argv[3], "cuda") == 0;
#if BATON_WITH_CUDA
  CHECK(!on_gpu || cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
#endif
  OK(baton_lease_create(&lease));
  if (strcmp(argv[1], "consume") == 0) {
    consume(argv[2]);
  } else if (strcmp(argv[1], "subscribe") == 0) {
    subscribe(argv[2]);
  } else {
    produce(argv[2]);
  }
  baton_lease_destroy(lease);
  return 0;
}

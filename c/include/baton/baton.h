/// \file
/// Baton's C interface, for C11, C++17 and other languages. `docs/c.md` is its guide.
///
/// Each function translates the C++ call of the same name, whose rules for blocking, streams and
/// threads apply. One that returns a #baton_code writes its outputs only if it returns #BATON_OK. A
/// null pointer gives #BATON_ERROR_INVALID_ARGUMENT, unless the comment allows one.
#ifndef BATON_BATON_H
#define BATON_BATON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// These are only named, so that their own headers may come before this one, after it, or never.
struct CUstream_st;
struct DLManagedTensorVersioned;

/// The same type as `cudaStream_t`. Null is the legacy default stream. Host channels ignore it.
typedef struct CUstream_st* baton_stream;
/// Stands for no stream at all, so that handing the lease on waits for no GPU work.
#define BATON_NO_STREAM ((baton_stream)(-1))  // NOLINT(performance-no-int-to-ptr)

/// A time in nanoseconds. With a timeout of zero or less, a call tries once and returns.
typedef int64_t baton_time;
/// One millisecond.
#define BATON_MILLISECOND INT64_C(1000000)
/// One second.
#define BATON_SECOND INT64_C(1000000000)
/// The timeout that never runs out.
#define BATON_FOREVER INT64_MAX

/// The most slots in a lease.
#define BATON_MAX_BATCH 512
/// The most dimensions of a tensor.
#define BATON_MAX_RANK 8

/// How a call ended. A positive code says why a wait gave nothing, and a negative one is an error.
/// Later releases may add codes of either kind.
typedef enum baton_code {
  BATON_OK = 0,             ///< The call succeeded.
  BATON_TIMED_OUT = 1,      ///< Nothing came before the timeout.
  BATON_CLOSED = 2,         ///< The channel has closed, or this handle has left it.
  BATON_OWNER_LOST = 3,     ///< The channel's owner died.
  BATON_COLLECT_FIRST = 4,  ///< No slot can become free until this thread collects a result.
  BATON_FINISHED = 5,       ///< Every producer has finished, and no job is left.
  BATON_OVERDUE = 6,        ///< A job has passed its deadline: see baton_producer_overdue().
  BATON_LOST = 7,           ///< The next job of an ordered channel died with its producer.
  BATON_EXHAUSTED = 8,      ///< Nothing can come until this process releases some DLPack tensors.
  BATON_INTERRUPTED = 9,    ///< The program interrupted the wait. Nothing was taken or lost.
  BATON_RECONNECTED = 10,   ///< The handle has attached to the next owner of its name.

  BATON_ERROR_INVALID_ARGUMENT = -1,  ///< A pointer, name, size or description is not acceptable.
  BATON_ERROR_MISUSE = -2,            ///< The call is not allowed in this state.
  BATON_ERROR_NAME_IN_USE = -3,       ///< A live owner has the name.
  BATON_ERROR_INCOMPATIBLE = -4,      ///< The channel or the options are of another release.
  BATON_ERROR_CHANNEL_FULL = -5,      ///< The channel has no room for another peer.
  BATON_ERROR_NO_DEVICE = -6,         ///< There is no driver, no GPU, or not the GPU needed.
  BATON_ERROR_OUT_OF_MEMORY = -7,     ///< The memory that was asked for is not available.
  BATON_ERROR_CUDA = -8,              ///< A CUDA call failed.
  BATON_ERROR_SYSTEM = -9,            ///< A system call failed, or something else went wrong.
} baton_code;

/// Returns the message of this thread's last call that did not return #BATON_OK. It is never null,
/// and the thread's next such call overwrites it.
const char* baton_last_message(void);
/// Returns the release of the library that is loaded, such as "0.1.0".
const char* baton_version(void);

/// The type of a tensor's elements.
enum baton_dtype {
  BATON_UINT8,          ///< An unsigned integer of 8 bits.
  BATON_UINT16,         ///< An unsigned integer of 16 bits.
  BATON_UINT32,         ///< An unsigned integer of 32 bits.
  BATON_UINT64,         ///< An unsigned integer of 64 bits.
  BATON_INT8,           ///< A signed integer of 8 bits.
  BATON_INT16,          ///< A signed integer of 16 bits.
  BATON_INT32,          ///< A signed integer of 32 bits.
  BATON_INT64,          ///< A signed integer of 64 bits.
  BATON_FLOAT8_E4M3FN,  ///< A float of 8 bits, with 4 for the exponent and no infinities.
  BATON_FLOAT8_E5M2,    ///< A float of 8 bits, with 5 for the exponent.
  BATON_FLOAT16,        ///< An IEEE float of 16 bits.
  BATON_BFLOAT16,       ///< A float of 16 bits, with the exponent of a `float`.
  BATON_FLOAT32,        ///< An IEEE float of 32 bits.
  BATON_FLOAT64,        ///< An IEEE float of 64 bits.
  BATON_COMPLEX64,      ///< A pair of `float`.
  BATON_COMPLEX128,     ///< A pair of `double`.
  BATON_BOOL,           ///< A truth value in one byte.
};

/// A tensor's type and shape, as you give them to Baton. The arrays are read during the call.
typedef struct baton_layout {
  int dtype;               ///< A #baton_dtype.
  size_t rank;             ///< The number of dimensions, up to #BATON_MAX_RANK.
  const int64_t* shape;    ///< The length of each dimension. It may be null if there are none.
  const int64_t* strides;  ///< The stride of each, in elements, or null for dense and row-major.
} baton_layout;

/// A tensor, as Baton gives it to you. It owns nothing.
typedef struct baton_tensor {
  void* data;                       ///< The first element.
  int dtype;                        ///< A #baton_dtype.
  size_t rank;                      ///< The number of dimensions.
  int64_t shape[BATON_MAX_RANK];    ///< The length of each dimension.
  int64_t strides[BATON_MAX_RANK];  ///< The stride of each dimension, in elements.
  size_t bytes;                     ///< From the start of the first element to the end of the last.
} baton_tensor;

/// The mechanism by which a channel's memory is shared.
enum baton_backend {
  BATON_BACKEND_AUTOMATIC,  ///< One of the two for a GPU. It is never the host.
  BATON_BACKEND_CUDA_IPC,   ///< GPU memory, shared through CUDA IPC handles.
  BATON_BACKEND_CUDA_VMM,   ///< GPU memory that is passed over a socket.
  BATON_BACKEND_HOST,       ///< Shared host memory. Needs no GPU.
};

/// How jobs are spread over the consumers of a stage.
enum baton_dispatch {
  BATON_DISPATCH_ADAPTIVE,  ///< Light work stays with one consumer.
  BATON_DISPATCH_EVEN,      ///< Consumers take turns and get equal shares.
};

/// What baton_producer_acquire() does when the channel is full.
enum baton_when_full {
  BATON_WHEN_FULL_BLOCK,        ///< It waits for a slot.
  BATON_WHEN_FULL_DROP_OLDEST,  ///< It cancels this producer's oldest queued job.
};

/// What happens when a subscriber is slower than the producer.
enum baton_delivery {
  BATON_DELIVERY_EVERY,   ///< It gets every buffer, and the producer waits for it.
  BATON_DELIVERY_LATEST,  ///< It gets the newest buffer, and is told how many it missed.
};

/// How a job ended.
typedef enum baton_outcome {
  BATON_OUTCOME_DONE,       ///< The last stage completed it, and its GPU work has finished.
  BATON_OUTCOME_FAILED,     ///< A consumer failed it, or released it without completing it.
  BATON_OUTCOME_LOST,       ///< Its consumer died or faulted. The result has no memory.
  BATON_OUTCOME_CANCELLED,  ///< It was dropped, expired or withdrawn, or the channel closed.
} baton_outcome;

/// A tensor to copy into a new channel, where any peer can read it.
typedef struct baton_constant {
  const char* name;     ///< The name by which peers ask for it.
  baton_layout layout;  ///< Its type and shape.
  const void* data;     ///< Its elements, on the host or on the GPU.
} baton_constant;

/// The options for creating a channel, which are those of baton::ChannelOptions. Begin with
/// baton_channel_options_init().
typedef struct baton_channel_options {
  size_t size;                      ///< The size of this struct when your program was compiled.
  size_t slots;                     ///< The most jobs that can be under way at once.
  size_t slot_bytes;                ///< Each slot's memory in a fixed pool, or 0 for no pool.
  size_t max_bytes;                 ///< The budget for other memory, or 0 for the usual share.
  int backend;                      ///< A #baton_backend.
  int device;                       ///< The GPU, as this process numbers it.
  int dispatch;                     ///< A #baton_dispatch.
  int when_full;                    ///< A #baton_when_full.
  bool results;                     ///< Whether jobs return to their producer.
  bool ordered;                     ///< Whether jobs come in the order of their submission.
  bool broadcast;                   ///< Whether every subscription reads every buffer.
  bool retain;                      ///< Whether a broadcast keeps its newest buffer.
  bool leave_room_for_results;      ///< Whether producers keep to half of the budget.
  bool start_cuda;                  ///< Whether a producer creates a CUDA context at once.
  bool notify_systemd;              ///< Whether to report to systemd and feed its watchdog.
  size_t stages;                    ///< The number of pipeline stages.
  size_t max_queued;                ///< The most jobs queued or being written, or 0 for no limit.
  size_t max_producers;             ///< The most producers at once, or 0 for the usual number.
  size_t expected_producers;        ///< How many must end before consumers get #BATON_FINISHED.
  size_t slots_per_producer;        ///< The most slots for one producer, or 0 for an equal share.
  size_t max_peers;                 ///< The most peers at once, not counting the owner.
  size_t user_bytes;                ///< Each job's first room for user bytes, and for a reply.
  size_t description_bytes;         ///< The same for the descriptions of named tensors.
  const baton_constant* constants;  ///< Tensors to copy into the channel, or null.
  size_t constant_count;            ///< The number of those.
  baton_time job_deadline;          ///< A job that is unfinished for this long is overdue.
  baton_time job_expiry;            ///< A job that is queued for this long is cancelled.
  baton_time drain_timeout;         ///< How long leaving waits for unfinished jobs.
  const char* socket;               ///< The path of a socket for containers, or null.
  const char* socket_group;         ///< A group of users who may also use the socket, or null.
} baton_channel_options;

/// The options for joining a channel as a producer, which are those of baton::ClientOptions. Begin
/// with baton_client_options_init().
typedef struct baton_client_options {
  size_t size;               ///< The size of this struct when your program was compiled.
  baton_time drain_timeout;  ///< How long leaving waits for this client's unfinished jobs.
  bool start_cuda;           ///< Whether to create a CUDA context while attaching.
  bool notify_systemd;       ///< Whether to report to systemd and feed its watchdog.
  bool reconnect;            ///< Whether to follow the name across restarts of its owner.
  const char* gpu;           ///< The UUID of the GPU to work on, or null for the channel's.
  const char* socket;        ///< The owner's socket, or null to find the channel by its name.
} baton_client_options;

/// The options of a consumer, which are those of baton::ConsumerOptions. Begin with
/// baton_consumer_options_init().
typedef struct baton_consumer_options {
  size_t size;          ///< The size of this struct when your program was compiled.
  size_t max_held;      ///< The most jobs held at once.
  size_t stage;         ///< The pipeline stage to work in, counting from 0.
  bool copy;            ///< Whether to work on a copy, for a GPU without peer access.
  bool start_cuda;      ///< Whether to create a CUDA context while attaching.
  bool notify_systemd;  ///< Whether to report to systemd and feed its watchdog.
  bool reconnect;       ///< Whether to follow the name across restarts of its owner.
  const char* gpu;      ///< The UUID of the GPU to work on, or null for the channel's.
  const char* socket;   ///< The owner's socket, or null to find the channel by its name.
} baton_consumer_options;

/// The options of a subscriber, which are those of baton::SubscriberOptions. Begin with
/// baton_subscriber_options_init().
typedef struct baton_subscriber_options {
  size_t size;          ///< The size of this struct when your program was compiled.
  size_t max_held;      ///< The most buffers held at once, or 0 for the usual number.
  int delivery;         ///< A #baton_delivery.
  bool copy;            ///< Whether to work on a copy, for a GPU without peer access.
  bool start_cuda;      ///< Whether to create a CUDA context while attaching.
  bool notify_systemd;  ///< Whether to report to systemd and feed its watchdog.
  bool reconnect;       ///< Whether to follow the name across restarts of its owner.
  const char* group;    ///< Subscribers of one group divide the buffers. Null means no group.
  const char* gpu;      ///< The UUID of the GPU to work on, or null for the channel's.
  const char* socket;   ///< The owner's socket, or null to find the channel by its name.
} baton_subscriber_options;

/// An unfinished job that has passed its deadline.
typedef struct baton_overdue_job {
  uint64_t tag;      ///< The tag that its producer gave it.
  baton_time age;    ///< The time since it was submitted.
  int consumer_pid;  ///< The process that holds it, or 0 while it is queued.
} baton_overdue_job;

/// Owns a channel without producing or consuming.
typedef struct baton_channel baton_channel;
/// Submits jobs to a channel that it owns or has joined, and collects their results.
typedef struct baton_producer baton_producer;
/// Takes jobs from a channel, and works on them in place.
typedef struct baton_consumer baton_consumer;
/// Reads the buffers of a broadcast.
typedef struct baton_subscriber baton_subscriber;
/// Holds the right to use one slot or a batch of them, or is empty. Acquiring, receiving or
/// collecting fills an empty one, and handing it on empties it again. One thread at a time may use
/// it.
typedef struct baton_lease baton_lease;

/// \name Options
/// Each of these fills in the defaults. Pass `sizeof *options` as `size`, so that a later library,
/// whose structs may be longer, knows which fields you have.
/// @{

/// Sets the options for creating a channel to their defaults.
baton_code baton_channel_options_init(baton_channel_options* options, size_t size);
/// Sets a client's options to their defaults.
baton_code baton_client_options_init(baton_client_options* options, size_t size);
/// Sets a consumer's options to their defaults.
baton_code baton_consumer_options_init(baton_consumer_options* options, size_t size);
/// Sets a subscriber's options to their defaults.
baton_code baton_subscriber_options_init(baton_subscriber_options* options, size_t size);

/// @}
/// \name Channels
/// @{

/// Creates a channel, for producers to attach to. Null options are the defaults.
baton_code baton_channel_create(const char* name, const baton_channel_options* options,
                                baton_channel** channel);
/// Blocks until every job has ended.
baton_code baton_channel_drain(baton_channel* channel, baton_time timeout);
/// Closes the channel as baton_producer_close() does.
baton_code baton_channel_close(baton_channel* channel, baton_time drain_timeout, size_t* cancelled);
/// Gives up the channel as baton_producer_leave() does.
baton_code baton_channel_leave(baton_channel* channel);
/// Leaves, and frees the handle, which no other thread may be using. It ignores null.
void baton_channel_destroy(baton_channel* channel);

/// @}
/// \name Producers
/// @{

/// Creates a channel, and a producer that owns it. Null options are the defaults.
baton_code baton_producer_create(const char* name, const baton_channel_options* options,
                                 baton_producer** producer);
/// Blocks until the channel exists, and joins it as a client. Null options are the defaults.
baton_code baton_producer_attach(const char* name, const baton_client_options* options,
                                 baton_time timeout, baton_producer** producer);
/// Blocks until a slot is free, and fills the empty lease with up to `most`. Each has room for
/// `bytes`, which may be 0 in a fixed pool. `stream` is the one on which you will work on them.
baton_code baton_producer_acquire(baton_producer* producer, baton_lease* lease, baton_stream stream,
                                  size_t most, size_t bytes, baton_time timeout);
/// Gives a slot or a result new memory of `bytes`, and clears its descriptions. Nothing is copied,
/// and the earlier memory stays valid until the lease is handed on. It blocks while the budget has
/// no room.
baton_code baton_producer_reallocate(baton_producer* producer, baton_lease* lease, size_t position,
                                     size_t bytes, baton_time timeout);
/// The same for the memory of baton_lease_host_data().
baton_code baton_producer_reallocate_host(baton_producer* producer, baton_lease* lease,
                                          size_t position, size_t bytes, baton_time timeout);
/// Queues the lease's slots or results as jobs, behind the work now on its streams, and empties
/// it. If it fails, you still hold them. For results, it blocks while `max_queued` jobs are queued.
baton_code baton_producer_submit(baton_producer* producer, baton_lease* lease);
/// Blocks until a job has ended, and fills the empty lease with up to `most` results.
baton_code baton_producer_collect(baton_producer* producer, baton_lease* lease, baton_stream stream,
                                  size_t most, baton_time timeout);
/// Cancels this producer's queued jobs that have this tag. `cancelled` gets their number, and may
/// be null.
baton_code baton_producer_cancel(baton_producer* producer, uint64_t tag, size_t* cancelled);
/// Declares that this producer will submit no more jobs.
baton_code baton_producer_finish(baton_producer* producer);
/// Blocks until the GPU work on every lease that this producer has ended has finished.
baton_code baton_producer_flush(baton_producer* producer, baton_time timeout);
/// Blocks until this producer's jobs have ended or, for an owner, until all producers' jobs have.
baton_code baton_producer_drain(baton_producer* producer, baton_time timeout);
/// Blocks until `count` consumers or subscribers have begun to receive. It also returns
/// #BATON_TIMED_OUT if the channel ends first, or if it is interrupted.
baton_code baton_producer_wait_for_consumers(baton_producer* producer, size_t count,
                                             baton_time timeout);
/// The same for `count` producers, counting this one.
baton_code baton_producer_wait_for_producers(baton_producer* producer, size_t count,
                                             baton_time timeout);
/// Gives the number of consumers or subscribers that have begun to receive, and have not gone.
baton_code baton_producer_consumers(const baton_producer* producer, size_t* count);
/// Gives the number of jobs that were submitted and not yet collected.
baton_code baton_producer_outstanding(const baton_producer* producer, size_t* count);
/// Gives the number of jobs that are past their deadline, and writes up to `room` of them to
/// `jobs`, which may be null if `room` is 0.
baton_code baton_producer_overdue(const baton_producer* producer, baton_overdue_job* jobs,
                                  size_t room, size_t* count);
/// Gives the constant of this name, as a read-only DLPack tensor that keeps it mapped.
baton_code baton_producer_constant(const baton_producer* producer, const char* name,
                                   struct DLManagedTensorVersioned** managed);
/// Gives the GPU to work on, or -1 for host memory.
baton_code baton_producer_device(const baton_producer* producer, int* device);
/// Gives a descriptor for `poll` or `epoll` that is readable while collecting would not block. Do
/// not read or close it; it lasts until the handle is destroyed. The first call starts a thread.
baton_code baton_producer_fileno(baton_producer* producer, int* descriptor);
/// The same for acquiring. Another producer may still be quicker, so acquire with a timeout of 0.
baton_code baton_producer_acquire_fileno(baton_producer* producer, int* descriptor);
/// Makes the calls that are waiting on the handle return #BATON_INTERRUPTED, or if there is none
/// the next such call. It is safe in a signal handler, and so never sets a message.
baton_code baton_producer_interrupt(const baton_producer* producer);
/// Refuses new jobs, blocks for up to `drain_timeout` while jobs are unfinished, and cancels those
/// that are still queued. `cancelled` gets their number, and may be null. An owner also ends the
/// channel. Results can still be collected afterwards.
baton_code baton_producer_close(baton_producer* producer, baton_time drain_timeout,
                                size_t* cancelled);
/// Closes with the `drain_timeout` option, and gives up the channel. It is safe while other threads
/// wait on the handle. Their calls and later ones return #BATON_CLOSED.
baton_code baton_producer_leave(baton_producer* producer);
/// Leaves, and frees the handle, which no other thread may be using. Its leases and DLPack tensors
/// stay valid. It ignores null.
void baton_producer_destroy(baton_producer* producer);

/// @}
/// \name Consumers
/// @{

/// Blocks until the channel exists, and attaches to it. Null options are the defaults.
baton_code baton_consumer_attach(const char* name, const baton_consumer_options* options,
                                 baton_time timeout, baton_consumer** consumer);
/// Blocks for up to `timeout` for one job, and then for up to `linger` for `most` of them. It fills
/// the empty lease with those that are ready. `stream` is the one on which you will work on them.
baton_code baton_consumer_receive(baton_consumer* consumer, baton_lease* lease, baton_stream stream,
                                  size_t most, baton_time timeout, baton_time linger);
/// Gives jobs that are described alike as one `[N, ...]` DLPack tensor. If they are not adjacent,
/// they are copied together on the lease's first stream, and completing them writes the copy back.
baton_code baton_consumer_stack(baton_consumer* consumer, baton_lease* lease,
                                struct DLManagedTensorVersioned** managed);
/// Gives a job new memory for its result, as baton_producer_reallocate() does. Take the input's
/// address first.
baton_code baton_consumer_reallocate(baton_consumer* consumer, baton_lease* lease, size_t position,
                                     size_t bytes, baton_time timeout);
/// The same for the memory of baton_lease_host_data().
baton_code baton_consumer_reallocate_host(baton_consumer* consumer, baton_lease* lease,
                                          size_t position, size_t bytes, baton_time timeout);
/// Passes the lease's jobs on, behind the work now on its streams, and empties it. If it fails, you
/// still hold them.
baton_code baton_consumer_complete(baton_consumer* consumer, baton_lease* lease);
/// Returns the lease's jobs to the head of the queue, and empties it.
baton_code baton_consumer_requeue(baton_consumer* consumer, baton_lease* lease);
/// Blocks until the GPU work on every lease that this consumer has ended has finished.
baton_code baton_consumer_flush(baton_consumer* consumer, baton_time timeout);
/// Gives a constant as baton_producer_constant() does.
baton_code baton_consumer_constant(const baton_consumer* consumer, const char* name,
                                   struct DLManagedTensorVersioned** managed);
/// Gives the GPU to work on, or -1 for host memory.
baton_code baton_consumer_device(const baton_consumer* consumer, int* device);
/// Gives a descriptor as baton_producer_fileno() does, for receiving. Another consumer may still be
/// quicker, so receive with a timeout of 0.
baton_code baton_consumer_fileno(baton_consumer* consumer, int* descriptor);
/// Ends waits as baton_producer_interrupt() does.
baton_code baton_consumer_interrupt(const baton_consumer* consumer);
/// Leaves the channel. It is safe while other threads wait on the handle. Their calls and later
/// ones return #BATON_CLOSED.
baton_code baton_consumer_leave(baton_consumer* consumer);
/// Leaves, and frees the handle as baton_producer_destroy() does.
void baton_consumer_destroy(baton_consumer* consumer);

/// @}
/// \name Subscribers
/// @{

/// Blocks until the broadcast exists, and subscribes to it. Null options are the defaults.
baton_code baton_subscriber_attach(const char* name, const baton_subscriber_options* options,
                                   baton_time timeout, baton_subscriber** subscriber);
/// Blocks until a buffer is ready, and fills the empty lease with up to `most` samples. You must
/// not write to their memory. Give them back with baton_lease_release().
baton_code baton_subscriber_receive(baton_subscriber* subscriber, baton_lease* lease,
                                    baton_stream stream, size_t most, baton_time timeout);
/// Blocks until the GPU work on every lease that this subscriber has ended has finished.
baton_code baton_subscriber_flush(baton_subscriber* subscriber, baton_time timeout);
/// Gives a constant as baton_producer_constant() does.
baton_code baton_subscriber_constant(const baton_subscriber* subscriber, const char* name,
                                     struct DLManagedTensorVersioned** managed);
/// Gives the GPU to work on, or -1 for host memory.
baton_code baton_subscriber_device(const baton_subscriber* subscriber, int* device);
/// Gives a descriptor as baton_consumer_fileno() does.
baton_code baton_subscriber_fileno(baton_subscriber* subscriber, int* descriptor);
/// Ends waits as baton_producer_interrupt() does.
baton_code baton_subscriber_interrupt(const baton_subscriber* subscriber);
/// Leaves the channel as baton_consumer_leave() does.
baton_code baton_subscriber_leave(baton_subscriber* subscriber);
/// Leaves, and frees the handle as baton_producer_destroy() does.
void baton_subscriber_destroy(baton_subscriber* subscriber);

/// @}
/// \name Leases
/// `position` picks one of a lease's slots, oldest first, and is 0 if it has only one. A call gives
/// #BATON_ERROR_MISUSE if the lease is empty, has no such position, or is of the wrong kind, as a
/// job is for an outcome. Addresses are valid until the lease is emptied.
/// @{

/// Makes an empty lease, which can be filled any number of times, from any channel.
baton_code baton_lease_create(baton_lease** lease);
/// Empties the lease, if it is not empty. Its slots are given back once the work on its streams has
/// finished and their DLPack tensors have been released. A job then ends as failed.
baton_code baton_lease_release(baton_lease* lease);
/// Releases the lease, and frees the handle. It ignores null.
void baton_lease_destroy(baton_lease* lease);
/// Gives the number of its slots.
baton_code baton_lease_size(const baton_lease* lease, size_t* size);
/// Makes the slots' next holders wait for this stream's work too.
baton_code baton_lease_add_stream(baton_lease* lease, baton_stream stream);

/// Gives a slot's memory, which is on the GPU unless the back end is the host, and its size.
/// `capacity` may be null. A lost job has no memory, and gives #BATON_ERROR_MISUSE.
baton_code baton_lease_data(const baton_lease* lease, size_t position, void** data,
                            size_t* capacity);
/// The same for the slot's second piece of memory, which is always on the host. It is null until it
/// has been reallocated.
baton_code baton_lease_host_data(const baton_lease* lease, size_t position, void** data,
                                 size_t* capacity);
/// Gives the number that the producer set as the tag.
baton_code baton_lease_tag(const baton_lease* lease, size_t position, uint64_t* tag);
/// Gives the number of jobs that were submitted to the channel before this one.
baton_code baton_lease_sequence(const baton_lease* lease, size_t position, uint64_t* sequence);
/// Gives the producer's metadata, which is on the host, and is valid until it is set again.
baton_code baton_lease_user_bytes(const baton_lease* lease, size_t position, const void** bytes,
                                  size_t* size);
/// Gives the last consumer's reply in the same way.
baton_code baton_lease_reply(const baton_lease* lease, size_t position, const void** bytes,
                             size_t* size);

/// Gives a slot or a result a number of your choice.
baton_code baton_lease_set_tag(baton_lease* lease, size_t position, uint64_t tag);
/// Copies your own metadata into a slot or a result. `bytes` may be null if `size` is 0.
baton_code baton_lease_set_user_bytes(baton_lease* lease, size_t position, const void* bytes,
                                      size_t size);
/// Reports the slot's job as overdue if it is unfinished this long after it is submitted.
baton_code baton_lease_set_deadline(baton_lease* lease, size_t position, baton_time deadline);
/// Cancels the slot's job if it is still queued this long after it is submitted.
baton_code baton_lease_set_expiry(baton_lease* lease, size_t position, baton_time expiry);
/// Queues the slot's job again, up to `retries` times, if its consumer dies.
baton_code baton_lease_set_repeatable(baton_lease* lease, size_t position, size_t retries);

/// Copies a reply into a job. `bytes` may be null if `size` is 0.
baton_code baton_lease_set_reply(baton_lease* lease, size_t position, const void* bytes,
                                 size_t size);
/// Makes a job end as failed when it is completed. Its producer gets the message.
baton_code baton_lease_fail(baton_lease* lease, size_t position, const char* message);
/// Gives the number of buffers that the subscription missed before this sample.
baton_code baton_lease_missed(const baton_lease* lease, size_t position, uint64_t* missed);

/// Gives a result's outcome.
baton_code baton_lease_outcome(const baton_lease* lease, size_t position, baton_outcome* outcome);
/// Gives the reason why a result's job failed or was lost, or else "". The handle keeps the text
/// until you next ask it for a message or a name.
baton_code baton_lease_message(baton_lease* lease, size_t position, const char** message);
/// Gives the pid of the consumer that had a result's job last, or 0 if none had it.
baton_code baton_lease_consumer_pid(const baton_lease* lease, size_t position, int* pid);

/// @}
/// \name Tensors
/// The rules for leases apply. A null `name` stands for the tensor that describes the start of the
/// slot, which is all of its bytes until it is described.
/// @{

/// Describes the start of a slot as one tensor.
baton_code baton_lease_describe(baton_lease* lease, size_t position, const baton_layout* layout);
/// Places a named tensor after the described one and those named so far, and gives its memory. The
/// name must not be null.
baton_code baton_lease_add_tensor(baton_lease* lease, size_t position, const char* name,
                                  const baton_layout* layout, void** data);
/// Removes the descriptions of a slot's named tensors.
baton_code baton_lease_clear_tensors(baton_lease* lease, size_t position);
/// Gives the number of a slot's named tensors.
baton_code baton_lease_tensor_count(const baton_lease* lease, size_t position, size_t* count);
/// Gives the name of the one at `index`, which is kept as by baton_lease_message().
baton_code baton_lease_tensor_name(baton_lease* lease, size_t position, size_t index,
                                   const char** name);
/// Gives one of a slot's tensors.
baton_code baton_lease_tensor(const baton_lease* lease, size_t position, const char* name,
                              baton_tensor* tensor);
/// Sees the slots as one `[N, ...]` tensor for each run of adjacent ones that are described alike.
/// It gives the number of runs, and writes up to `room` to `runs`, which may be null if that is 0.
baton_code baton_lease_runs(const baton_lease* lease, baton_tensor* runs, size_t room,
                            size_t* count);
/// Gives one of a slot's tensors as DLPack, with no copy. It is read-only for a sample.
///
/// Until its deleter is called, from any thread, the lease's slots stay mapped and are not acquired
/// again, even after the lease is handed on. Their next holder may still change them. Before that,
/// add every stream that will use the tensor to the lease.
baton_code baton_lease_to_dlpack(baton_lease* lease, size_t position, const char* name,
                                 struct DLManagedTensorVersioned** managed);
/// Reads a DLPack tensor of Baton's or of any other library, without taking it over. `device` gets
/// its GPU, or -1 for host memory, and may be null.
baton_code baton_dlpack_read(const struct DLManagedTensorVersioned* managed, baton_tensor* tensor,
                             int* device);
/// Calls a DLPack tensor's deleter, if it has one. It ignores null.
void baton_dlpack_destroy(struct DLManagedTensorVersioned* managed);

/// @}

#ifdef __cplusplus
}
#endif

#endif

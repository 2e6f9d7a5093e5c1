// The docstrings of the leases, in the Google style.
#pragma once

namespace baton::python::doc {

inline constexpr const char* lease = R"(The right to use one slot, or a batch of slots.

This is the base of `Slot`, `Job`, `Result`, `Sample` and `Batch`. A lease ends
when it is submitted, completed, released or garbage-collected. After that, using
it raises `Misuse`. The next process gets the slot only when the work that was on
the lease's streams has finished. Those are the default stream, and the streams
that are current in PyTorch and CuPy when you make a view and when the lease ends.

One thread at a time may use a lease. A method or property does not block unless
it says so.)";

inline constexpr const char* release = R"(Ends the lease without submitting or completing it.

The slot is given back when the last view of it has gone. A job that is released
ends as failed. It does nothing if the lease has ended already, and raises
`Misuse` for an item of a batch.)";

inline constexpr const char* add_stream = R"(Makes the next holder wait for this stream's work too.

`stream` is a raw CUDA handle, such as PyTorch's `stream.cuda_stream`. The stream
must outlive the lease and its views.)";

inline constexpr const char* item = "The base of the leases on one slot.";

inline constexpr const char* item_tensor =
    R"(The slot as one Tensor. It is `capacity` bytes of uint8 until it is described.

Raises `Misuse` for a lost job, which has no memory.)";

inline constexpr const char* named_tensor =
    "Returns the named Tensor. Raises `InvalidArgument` if the slot has none of this name.";

inline constexpr const char* tensors =
    "Returns a dict of the named tensors, in the order in which they were added.";

inline constexpr const char* tag =
    "An unsigned 64-bit number of the producer's choice, which stays with the job.";

inline constexpr const char* sequence =
    "How many jobs were submitted to the channel before this one.";

inline constexpr const char* capacity = "The size of the slot's memory, in bytes.";

inline constexpr const char* item_device = "The ordinal of the GPU to work on, or -1 for the host.";

inline constexpr const char* reallocate = R"(Gives the slot new memory, and clears its descriptions.

Use it for a result that is larger than its job. Nothing is copied, and views of
the earlier memory stay valid. It blocks while the channel's budget has no room.

Args:
    nbytes: The size of the new memory.
    timeout: How many seconds to wait, or None for no limit.

Raises:
    Timeout: There was no room in time. The slot is as it was.
    InvalidArgument: `nbytes` exceeds the channel's `max_bytes`.
    OutOfMemory: The device has too little memory.)";
inline constexpr const char* user_bytes = R"(The producer's own metadata for the job, as bytes.

The producer sets it on a `Slot`.)";

inline constexpr const char* reply = R"(Bytes from a consumer for later stages and the producer.

The consumer sets it on a `Job`.)";

inline constexpr const char* sample = R"(A subscriber's read-only lease on a broadcast buffer.

Leaving a `with` block releases it. `Lease` has the rules for all leases.)";

inline constexpr const char* missed =
    "How many buffers this subscription skipped, or had dropped, since the previous one.";

inline constexpr const char* writable_item = "The base of the leases whose slot may be changed.";

inline constexpr const char* describe = R"(Describes the start of the slot as one Tensor.

It returns that tensor, and later holders of the slot see the same description.

Args:
    dtype: A name such as "float32", or any framework's dtype.
    shape: The lengths of up to 8 dimensions.
    strides: The strides in elements, or None for a dense row-major tensor.

Raises:
    InvalidArgument: The tensor does not fit, or the slot is newly acquired and
        the tensor would overlap a named one.)";

inline constexpr const char* add_tensor = R"(Adds a named Tensor to the slot, and returns it.

It is placed after the described tensor and those named so far, and later holders
get it with `lease[name]`. The other arguments are as for `describe`. Raises
`InvalidArgument` if it does not fit the slot.)";

inline constexpr const char* clear_tensors =
    "Removes the descriptions of the named tensors. The memory is not changed.";

inline constexpr const char* job = R"(A consumer's lease on a job, which it may change in place.

Leaving a `with` block completes the job, or fails it after an exception.
`Lease` has the rules for all leases.)";

inline constexpr const char* complete_lease =
    R"(Ends the lease, and passes its jobs to the next stage or their producer.

It does not wait for the GPU. While a view of a job lives, its slot is not
acquired again, but the next holder may change it. Raises `Misuse` unless this is
a whole lease on jobs, or if one of its streams is being captured into a graph.)";

inline constexpr const char* fail = R"(Ends the job as failed, skipping any later stage.

The producer gets the first 256 bytes of `message`. An item of a batch is only
marked, and fails when the batch is completed. It raises as `complete` does.)";

inline constexpr const char* slot = R"(A producer's lease on a slot, to be filled and submitted.

Leaving a `with` block submits the slot, or releases it after an exception.
`Lease` has the rules for all leases.)";

inline constexpr const char* submit_lease = R"(Ends the lease, and queues each slot as a job.

It does not wait for the GPU, and only results can block, until `max_queued`
leaves room. Do not write to the lease's views afterwards.

Raises:
    Misuse: This is not a whole lease on slots or results, the job was lost, the
        producer has finished or closed, or one of the lease's streams is being
        captured into a graph.)";

inline constexpr const char* set_deadline =
    R"(Reports the job as overdue if it is unfinished this long after `submit`.

This replaces the channel's `job_deadline`. None means no deadline.)";

inline constexpr const char* set_expiry =
    R"(Cancels the job if it is still queued this long after `submit`.

This replaces the channel's `job_expiry`. None means no expiry.)";

inline constexpr const char* set_repeatable =
    R"(Queues the job again, up to `retries` times, if its consumer dies.

The job must be safe to run on whatever that consumer left in the slot. Raises
`InvalidArgument` if `retries` exceeds 255.)";

inline constexpr const char* result = R"(A producer's lease on a job that has ended.

Unless the job was lost, you can read its memory, refill it and submit it again.
Leaving a `with` block releases it. `Lease` has the rules for all leases.)";

inline constexpr const char* outcome =
    R"(How the job ended: "done", "failed", "lost" or "cancelled". A lost job has no memory.)";

inline constexpr const char* message = "Why the job failed or was lost. Otherwise it is empty.";

inline constexpr const char* consumer_pid =
    "The pid of the consumer that had the job last, or 0 if none had it.";

inline constexpr const char* batch = R"(One lease on several slots, oldest first.

It is a sequence of `Slot`, `Job`, `Result` or `Sample` items, which end only
together, and so share one GPU fence. Leaving a `with` block does to all of them
what it does to one. `Lease` has the rules for all leases.)";

inline constexpr const char* describe_batch = R"(Describes every slot as this one tensor.

The arguments and errors are those of `Slot.describe`. Raises `Misuse` for a
batch of samples.)";

inline constexpr const char* runs = R"(Returns the slots in order, as a list of `[N, ...]` tensors.

Each covers one run of adjacent slots that are described alike, so nothing is
copied. Raises `Misuse` for lost jobs.)";

inline constexpr const char* stack = R"(Returns a batch of jobs as one `[N, ...]` Tensor.

If the slots are not adjacent, it gathers them into a copy and blocks until that
is made; `complete` then writes the changes back. Raises `InvalidArgument` unless
the jobs are described alike, and `Misuse` for any other kind of batch.)";

}  // namespace baton::python::doc

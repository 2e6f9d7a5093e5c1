// The docstrings of Producer, Channel, Consumer and Subscriber, in the Google style.
#pragma once

namespace baton::python::doc {

inline constexpr const char* producer = R"(Submits jobs to a channel, and collects their results.

The constructor creates the channel; `attach` joins one that another process
owns. Iterating calls `collect` until the channel has closed. Leaving a `with`
block calls `close`, with no wait after an exception, and then leaves the channel.

Any thread may make any call. A method or property does not block unless it says
so. One that blocks releases the GIL, and Ctrl-C interrupts it. Times are in
seconds, and a `timeout` of None means no limit. A forked child cannot use its
parent's producer.)";

inline constexpr const char* channel = R"(Owns a channel without producing or consuming.

Producers join it with `Producer.attach`. A server holds one beside its
`Consumer`, so that the channel outlives its clients. Leaving a `with` block
calls `close`, with no wait after an exception. Any thread may make any call.)";

inline constexpr const char* create = R"(Creates the channel `name` and allocates its pool.

It takes over the name if the last owner died, and does not wait for any peer.
All options are keywords, and times are in seconds.

Args:
    name: 1 to 64 letters, digits, `_`, `.` and `-`, not starting with `.` or `-`.
    slot_bytes: Gives every slot this much memory from the start. By default, and for
        any larger job, memory is allocated as it is needed.
    max_bytes: The budget for that memory. Default: a quarter of the device's.
    leave_room_for_results: Whether producers keep to half of the budget from the
        start, so that consumers can `reallocate`. Default: False.
    start_cuda: Whether a Producer creates its CUDA context at once, rather than
        when it is first needed. Default: True.
    slots: The number of slots in the pool. Default: 64.
    device: Where the pool is: "cuda" (the current GPU), "cuda:N" or "cpu".
        Default: the current GPU.
    backend: "cuda-ipc", "cuda-vmm" or "host". Default: chosen to suit the options.
    dispatch: "adaptive" (the default) keeps light work with one consumer, and
        "even" gives consumers equal shares.
    stages: How many pipeline stages each job passes through. Default: 1.
    results: Whether jobs return to their producer. If False, a finished job's
        slot is freed without `collect`. Default: True.
    ordered: Whether each producer collects in the order of submission. Without
        results, consumers receive in that order. Default: False.
    broadcast: Whether every subscription reads every buffer. There are then no
        results. Default: False.
    retain: Whether a broadcast keeps its newest buffer for subscribers that join
        later. Default: False.
    max_queued: The most jobs that may be queued or being written at once.
        Default: 0, for no limit.
    when_full: "block" (the default) makes `acquire` wait, and "drop_oldest"
        makes it cancel this producer's oldest queued job.
    max_producers: The most producers attached at once, counting an owner that
        produces. Default: 1 for a `Producer`, and 64 for a `Channel`.
    expected_producers: Consumers get `Finished` only when this many producers
        have finished, left or died. Default: 1.
    slots_per_producer: The most slots that one producer may use. Default: 0, for
        an equal share.
    max_peers: The most peers attached at once, apart from the owner. Default: 128.
    user_bytes: The room in each job for your own metadata, with as much again for
        a reply. Default: 128.
    description_bytes: The room in each slot for describing named tensors.
        Default: 512.
    constants: A dict of arrays by name, which are copied into the pool for any
        peer to read with `constant`. Default: none.
    job_deadline: A job that is unfinished this long after `submit` is reported as
        overdue. Default: None.
    job_expiry: A job that is still queued this long after `submit` is cancelled.
        Default: None.
    drain_timeout: How long closing waits for unfinished jobs. Default: 10.
    notify_systemd: Whether to report readiness to systemd and feed its watchdog.
        Default: False.
    socket: The path of a Unix socket through which containers and other users
        attach. Default: None.
    socket_group: A group, by name or number, whose members may also use the
        socket. Default: None.

Raises:
    NameInUse: A live owner has the name.
    InvalidArgument: The name or an option's value is not acceptable.
    NoDevice: The GPU or its driver is missing.
    OutOfMemory: The pool does not fit.)";

inline constexpr const char* name = "The name of the channel.";

inline constexpr const char* status = R"(Returns a snapshot of the channel, as `baton.status` does.

It does not block.)";

inline constexpr const char* close = R"(Refuses new jobs, and returns how many it had to cancel.

It blocks for up to `drain_timeout` seconds while jobs are unfinished, and then
cancels those that are still queued. None means the `drain_timeout` option. An
owner also ends the channel for its peers and gives up the name. Results can
still be collected afterwards.)";

inline constexpr const char* constant = R"(Returns a constant of the channel as a read-only Tensor.

Raises `InvalidArgument` if the owner made no constant of this name.)";

inline constexpr const char* device = "The ordinal of the GPU to work on, or -1 for the host.";

inline constexpr const char* viewed =
    "How many slots cannot be reused only because views made here are still alive.";

inline constexpr const char* fileno =
    R"(Returns a descriptor that is readable while `receive` or `collect` would not block.

Pass it, or this object, to `select` or a selector, and do not read or close it.
Another process may still be quicker, so make the call with `timeout=0`. For a
producer without results it is `acquire_fileno`. The first call starts a thread.)";

inline constexpr const char* acquire_fileno =
    R"(Returns a descriptor that is readable while a slot is free to `acquire`.

The rules are those of `fileno`.)";

inline constexpr const char* reconnects = "How many times a call has reported a new owner.";

inline constexpr const char* interrupt =
    R"(Makes the calls that are waiting raise `Interrupted`, or else the next one.

It applies to the waits for a job, a slot, memory or a result. A wait for peers
returns False. Call it from any thread or from a signal handler. It does not block.)";

inline constexpr const char* flush =
    "Blocks until the GPU work on every lease that was handed on here has finished.";

inline constexpr const char* attach = R"(Joins a channel that another process owns, as a client.

It blocks until the channel exists, and returns the new Producer.

Args:
    name: The name of the channel.
    timeout: How long to wait for the channel, or None for no limit.
    drain_timeout: How long closing waits for this client's unfinished jobs.
    gpu: The UUID of the GPU to work on, from `gpus`. Empty means the pool's.
    start_cuda: Whether to create a CUDA context at once. If false, and the channel
        has no fixed pool, that waits until GPU memory is first used.
    notify_systemd: Whether to report readiness to systemd and feed its watchdog.
    socket: The owner's socket, for a client with another user or `/dev/shm`.
    reconnect: Whether to follow the name across restarts of its owner.

Raises:
    Timeout: No owner answered in time.
    ChannelFull: The channel has no room for another producer.)";

inline constexpr const char* acquire = R"(Blocks until a slot is free, and returns it for filling.

Args:
    timeout: How long to wait, or None for no limit.
    nbytes: The room that is needed. Above `slot_bytes` it is allocated, and the
        call also waits while the budget has no room.

Raises:
    Timeout: No slot became free in time.
    CollectFirst: No slot can become free until this thread collects a result.
    Closed: This producer has finished, or the channel has closed.
    OwnerLost: The channel's owner died.
    PoolExhausted: Live views hold so many slots that the wait could never end.
    InvalidArgument: `nbytes` exceeds the budget.
    OutOfMemory: The device has too little memory left.)";

inline constexpr const char* acquire_batch = R"(Returns a Batch of up to `most` free slots.

Each has room for `nbytes`. It blocks only until one slot is free, and raises as
`acquire` does.)";

inline constexpr const char* collect = R"(Blocks until a job has ended, and returns its Result.

Check the result's `outcome` before you read its memory.

Raises:
    Timeout: No job ended within `timeout` seconds.
    Overdue: Jobs have newly passed their deadline; `overdue` lists them.
    Closed: This producer has finished or closed, and no result is left.
    OwnerLost: The channel's owner died.
    PoolExhausted: Live views hold so many slots that the wait could never end.
    Misuse: The channel returns no results.)";

inline constexpr const char* collect_batch = R"(Returns a Batch of up to `most` results.

It blocks only until one job has ended, and raises as `collect` does. Either
every job in the batch was lost, or none was.)";

inline constexpr const char* submit =
    "Submits a slot, a result or a batch of them. It is the same as `lease.submit()`.";

inline constexpr const char* cancel = R"(Cancels this producer's queued jobs that have this tag.

It returns their number. A job that a consumer has begun is not affected.)";

inline constexpr const char* finish = R"(Declares that this producer will submit no more jobs.

When every producer has finished and the queue is empty, consumers get `Finished`.)";

inline constexpr const char* wait_for_consumers =
    R"(Blocks until `count` consumers or subscribers have begun to receive.

It returns True if they have, and False if the time ran out or the channel ended.
Raises `InvalidArgument` if the channel cannot have that many peers.)";

inline constexpr const char* wait_for_producers =
    R"(Blocks until `count` producers are attached, counting this one.

It returns and raises as `wait_for_consumers` does.)";

inline constexpr const char* consumers =
    "How many consumers or subscribers have begun to receive, and have not left or died.";

inline constexpr const char* outstanding =
    "How many jobs were submitted and not yet collected; 0 if the channel has no results.";

inline constexpr const char* overdue = R"(Returns the unfinished jobs that are past their deadline.

Each is a tuple of its tag, its consumer's pid (0 while it is queued) and its age
in seconds.)";

inline constexpr const char* consumer = R"(Takes jobs from a channel, and works on them in place.

Iterating calls `receive` until the channel closes or its producers finish.
Leaving a `with` block calls `close`. Threads, blocking and times are as for
`Producer`.)";

inline constexpr const char* consumer_init = R"(Blocks until the channel exists, and attaches to it.

Args:
    name: The name of the channel.
    timeout: How long to wait for the channel, or None for no limit.
    stage: The stage of a pipeline to work in, counting from 0.
    max_held: The most jobs held at once, counting completed ones whose GPU work
        is still running.
    gpu: The UUID of the GPU to work on, from `gpus`. Empty means the pool's.
    copy: Whether to work on a copy of each job, for a GPU without peer access.
    start_cuda: Whether to create a CUDA context at once. If false, and the channel
        has no fixed pool, that waits until GPU memory is first used.
    notify_systemd: Whether to report readiness to systemd and feed its watchdog.
    socket: The owner's socket, for a consumer with another user or `/dev/shm`.
    reconnect: Whether to follow the name across restarts of its owner.

Raises:
    Timeout: No owner answered in time.
    ChannelFull: The channel has no room for another peer.)";

inline constexpr const char* receive_job = R"(Blocks until a job is ready, and returns it.

All earlier GPU work on the job has finished, so any stream may use it at once.

Raises:
    Timeout: No job came within `timeout` seconds.
    Finished: Every producer has finished, and no job is left.
    Closed: The channel or this consumer has closed.
    OwnerLost: The channel's owner died.
    ItemLost: The next job of an ordered channel died with its producer.
    PoolExhausted: Live views hold so many slots that the wait could never end.)";

inline constexpr const char* receive_jobs = R"(Returns a Batch of up to `most` jobs.

It blocks for up to `timeout` seconds for the first job, and then for up to
`linger` seconds for the batch to fill. It raises as `receive` does.)";

inline constexpr const char* complete =
    "Completes a job or a batch of jobs. It is the same as `lease.complete()`.";

inline constexpr const char* slots =
    "Returns a dict that counts the channel's slots by state. It is cheaper than a status.";

inline constexpr const char* leave = R"(Leaves the channel.

Other threads' waits and later calls raise `Closed`. The pool stays mapped until
the leases and views that were made here are gone. It may block until this
peer's GPU work has finished.)";

inline constexpr const char* subscriber = R"(Reads the buffers of a broadcast channel.

It gets those that are published after it has attached, and the newest earlier
one if the channel has `retain`. Iterating calls `receive` until the channel
closes or its producers finish. Leaving a `with` block calls `close`. Threads,
blocking and times are as for `Producer`.)";

inline constexpr const char* subscriber_init = R"(Blocks until the channel exists, and subscribes.

Args:
    name: The name of the channel.
    timeout: How long to wait for the channel, or None for no limit.
    delivery: With "every", a slow subscriber holds the producer back. With
        "latest", it skips to the newest buffer.
    group: Subscribers that name the same group divide the buffers among them.
    max_held: The most buffers held at once. 0 means no limit with "every", and 2
        with "latest", which reserves that many slots.
    gpu: The UUID of the GPU to work on, from `gpus`. Empty means the pool's.
    copy: Whether to read a copy of each buffer, for a GPU without peer access.
    notify_systemd: Whether to report readiness to systemd and feed its watchdog.
    socket: The owner's socket, for a subscriber with another user or `/dev/shm`.
    reconnect: Whether to follow the name across restarts of its owner.

Raises:
    Timeout: No owner answered in time.
    ChannelFull: There is no room for this peer, or for the slots that it reserves.)";

inline constexpr const char* receive_sample = R"(Blocks until a buffer is ready, and returns it.

Raises:
    Timeout: No buffer came within `timeout` seconds.
    Finished: Every producer has finished, and no buffer is left.
    Closed: The channel or this subscriber has closed.
    OwnerLost: The channel's owner died.
    PoolExhausted: Live views hold so many slots that the wait could never end.)";

inline constexpr const char* receive_samples = R"(Returns a Batch of up to `most` buffers.

It blocks only until one is ready, and raises as `receive` does. With
`delivery="latest"`, a batch has one buffer.)";

}  // namespace baton::python::doc

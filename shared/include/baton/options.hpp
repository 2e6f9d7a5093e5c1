#pragma once

#include <baton/device.hpp>
#include <baton/tensor.hpp>
#include <baton/wait.hpp>
#include <cstddef>
#include <string>
#include <vector>

namespace baton {

/// How jobs are spread over the consumers of a stage.
enum class Dispatch {
  adaptive,  ///< Light work stays with one consumer, as each switch of the GPU costs time.
  even,      ///< Consumers take turns and get equal shares.
};

/// Returns "adaptive" or "even".
[[nodiscard]] std::string_view to_string(Dispatch dispatch);

/// What `Producer::acquire` does when the channel is full.
enum class WhenFull {
  block,        ///< It waits for a slot.
  drop_oldest,  ///< It cancels this producer's oldest job that no consumer has begun.
};

/// What happens when a subscriber is slower than the producer.
enum class Delivery {
  every,   ///< The subscriber gets every buffer, and the producer waits for it.
  latest,  ///< The subscriber gets the newest buffer, and is told how many it missed.
};

/// Returns "every" or "latest".
[[nodiscard]] std::string_view to_string(Delivery delivery);

/// A tensor to copy into a new channel's pool, where any peer can read it as a Constant.
struct ConstantSource {
  std::string name;   ///< The name by which peers ask for it.
  TensorInfo tensor;  ///< Its type, shape and strides.
  /// Its elements, in host memory or in device memory whose writes have finished.
  const void* data = nullptr;
};

/// The options for creating a channel. None is required.
struct ChannelOptions {
  std::size_t slots = 64;  ///< The most jobs that can be under way at once.
  /// If it is not 0, every slot has this much memory from the start, in a fixed pool. Otherwise,
  /// and for any larger job, memory is allocated as it is needed, up to `max_bytes`.
  std::size_t slot_bytes = 0;
  Backend backend = Backend::automatic;    ///< How the pool is shared. `host` needs no GPU.
  int device = 0;                          ///< The pool's GPU, as the owner's process numbers it.
  Dispatch dispatch = Dispatch::adaptive;  ///< How jobs are spread over consumers.

  /// The number of pipeline stages. A job passes through one consumer of each, in order.
  std::size_t stages = 1;
  /// Whether jobs return to their producer. If false, a finished job's slot is freed without
  /// `collect`.
  bool results = true;
  /// Whether each producer collects in the order in which it submitted. Without results, consumers
  /// receive in that order instead, and get `lost` in the place of a job that died with its
  /// producer.
  bool ordered = false;
  /// Whether every subscription reads every buffer. There are then no results.
  bool broadcast = false;
  /// Whether a broadcast keeps its newest buffer for subscribers that join later.
  bool retain = false;
  /// The most jobs that may be queued or being written at once, or 0 for no limit.
  std::size_t max_queued = 0;
  WhenFull when_full = WhenFull::block;  ///< What `acquire` does when the channel is full.

  /// The most producers attached at once, counting an owner that produces. 0 means 1 if a Producer
  /// owns the channel, and 64 if a Channel does.
  std::size_t max_producers = 0;
  /// Consumers get `finished` only when this many producers have finished, left or died.
  std::size_t expected_producers = 1;
  /// The most slots that one producer may use. 0 means an equal share, with room kept for a
  /// producer that joins later.
  std::size_t slots_per_producer = 0;
  std::size_t max_peers = 128;  ///< The most peers attached at once, not counting the owner.

  /// The room that each job has from the start for your own metadata, and as much again for a
  /// reply. Anything longer is allocated.
  std::size_t user_bytes = 128;
  std::size_t description_bytes = 512;         ///< The same for the descriptions of named tensors.
  std::vector<ConstantSource> constants = {};  ///< Tensors to copy into the pool at the start.

  /// A job that is unfinished this long after `submit` is overdue, unless it sets its own deadline.
  Timeout job_deadline = forever;
  /// A job that is still queued this long after `submit` is cancelled, unless it sets its own
  /// expiry.
  Timeout job_expiry = forever;
  /// How long closing waits for unfinished jobs.
  Timeout drain_timeout = std::chrono::seconds{10};
  /// Whether to report readiness to systemd, and feed its watchdog from calls that wait.
  bool notify_systemd = false;

  /// The path of a Unix socket through which peers can attach from any container. `cuda_ipc` cannot
  /// have one. `cuda_vmm` always has one, by default beside its segment in /dev/shm.
  std::string socket = {};
  /// A group of users, by name or number, who may also attach through the socket.
  std::string socket_group = {};

  /// The budget for memory that is allocated as it is needed. A GPU channel may use as much again
  /// on the host. 0 means a quarter of the GPU's memory, and a quarter of the host's or of the
  /// limit of the owner's control group.
  std::size_t max_bytes = 0;
  /// Whether producers keep to half of the budget, so that consumers can allocate results.
  /// Otherwise they do so only from the first time that a consumer allocates.
  bool leave_room_for_results = false;
  /// As in Placement, for a Producer that owns the channel. A Channel never starts CUDA unless it
  /// has a pool or constants.
  bool start_cuda = true;
};

/// The GPU on which a peer works. Write the default as `Placement()`, as g++ 12 warns about `{}`.
struct Placement {
  /// A UUID from `list_gpus`; empty for the pool's own GPU. Another GPU reaches the pool by peer
  /// access. On a host channel, naming a GPU pins the pool so that kernels can use it.
  std::string gpu = {};
  /// Whether to work on a copy, for a GPU without peer access. Each job is copied as it is
  /// received, and written back as it is completed. This takes as much memory on that GPU as the
  /// pool does. A producer cannot use it.
  bool copy = false;
  /// Whether to create a CUDA context while attaching. If false, and the channel has no pool and no
  /// constants, that waits for the first GPU memory, `device()`, or stream other than
  /// `no_stream()`.
  bool start_cuda = true;
};

/// The options for attaching a Consumer.
struct ConsumerOptions {
  /// The most jobs held at once, counting completed ones whose GPU work is still running.
  std::size_t max_held = limits::slots;
  std::size_t stage = 0;              ///< The pipeline stage to work in, counting from 0.
  Placement placement = Placement();  ///< The GPU to work on.
  bool notify_systemd = false;        ///< Whether to report to systemd, as in ChannelOptions.
  /// The owner's socket. Only a peer with another user or another /dev/shm has to name it.
  std::string socket = {};
  /// Whether to follow the name across restarts of its owner. A wait then reports `closed` or
  /// `owner_lost` once, and the next one waits for a new owner and returns `reconnected`.
  bool reconnect = false;
};

/// The options for attaching a Subscriber.
struct SubscriberOptions {
  Delivery delivery = Delivery::every;  ///< Whether it reads every buffer or the newest.
  /// Subscribers that name the same group divide the buffers among them. Empty means no group.
  std::string group = {};
  /// The most buffers held at once. 0 means no limit with `every`, and 1 with `latest`, which
  /// reserves that many slots.
  std::size_t max_held = 0;
  Placement placement = Placement();  ///< The GPU to work on.
  bool notify_systemd = false;        ///< Whether to report to systemd, as in ChannelOptions.
  std::string socket = {};            ///< The owner's socket, as in ConsumerOptions.
  bool reconnect = false;             ///< Whether to follow the name, as in ConsumerOptions.
};

/// The options for `Producer::attach`, which joins a channel that another process owns.
struct ClientOptions {
  /// How long closing waits for this client's unfinished jobs.
  Timeout drain_timeout = std::chrono::seconds{10};
  Placement placement = Placement();  ///< The GPU to work on.
  bool notify_systemd = false;        ///< Whether to report to systemd, as in ChannelOptions.
  std::string socket = {};            ///< The owner's socket, as in ConsumerOptions.
  bool reconnect = false;             ///< Whether to follow the name, as in ConsumerOptions.
};

}  // namespace baton

#pragma once

#include <baton/device.hpp>
#include <baton/tensor.hpp>
#include <baton/wait.hpp>
#include <cstddef>
#include <string>
#include <vector>

namespace baton {

enum class Dispatch {
  adaptive,  ///< Light work stays with one consumer, as each switch of the GPU costs time.
  even,      ///< Consumers take turns and equal shares.
};

[[nodiscard]] std::string_view to_string(Dispatch dispatch);

enum class WhenFull {
  block,
  drop_oldest,  ///< `acquire` cancels this producer's oldest job that nobody has begun.
};

enum class Delivery {
  every,   ///< The producer waits for this subscriber.
  latest,  ///< It gets the newest buffer, and is told how many it missed.
};

[[nodiscard]] std::string_view to_string(Delivery delivery);

struct ConstantSource {
  std::string name;
  TensorInfo tensor;
  /// Host memory, or device memory whose writes have finished. It is copied into the pool.
  const void* data = nullptr;
};

struct ChannelOptions {
  std::size_t slots = 64;
  std::size_t slot_bytes = 0;
  Backend backend = Backend::automatic;
  int device = 0;  ///< The CUDA ordinal, in the owner's process.
  Dispatch dispatch = Dispatch::adaptive;

  std::size_t stages = 1;  ///< A job passes through a consumer of each, in order.
  bool results = true;     ///< If false, a finished job's slot is freed without `collect`.
  /// Each producer collects in the order in which it submitted. Without results, consumers receive
  /// in that order instead, and get `lost` in the place of a job that died with its producer.
  bool ordered = false;
  bool broadcast = false;  ///< Every subscription reads every buffer. There are no results.
  bool retain = false;     ///< A broadcast keeps its last buffer for those who join later.
  /// The channel also counts as full with this many jobs queued or being written; 0 for no limit.
  std::size_t max_queued = 0;
  WhenFull when_full = WhenFull::block;

  /// Attached at once, the owner included. 0 means 1 if a Producer owns the channel, or else 64.
  std::size_t max_producers = 0;
  /// Consumers hear of the end only when this many producers have finished, left or died.
  std::size_t expected_producers = 1;
  /// The most that one producer uses. 0 means an equal share, with one kept for a newcomer.
  std::size_t slots_per_producer = 0;
  std::size_t max_peers = 128;  ///< Attached at once, apart from the owner.

  std::size_t user_bytes = 128;  ///< Room in each job for user bytes, and as much for a reply.
  std::size_t description_bytes = 512;  ///< Room in each slot for describing named tensors.
  std::vector<ConstantSource> constants = {};

  Timeout job_deadline = forever;  ///< Each job's, unless it sets its own.
  Timeout job_expiry = forever;    ///< Likewise.
  Timeout drain_timeout =
      std::chrono::seconds{10};  ///< How long closing waits for unfinished jobs.
  bool notify_systemd = false;   ///< Report readiness, and feed the watchdog from waiting calls.

  /// The path of a Unix socket through which peers attach, from any container. Not for `cuda_ipc`.
  /// `cuda_vmm` always has one: by default, beside its segment in /dev/shm.
  std::string socket = {};
  /// A group, by name or number, whose members may attach too. It needs a socket.
  std::string socket_group = {};
};

/// The GPU on which a peer works. Its default is spelt `Placement()`, as g++ 12 warns of `{}`.
struct Placement {
  /// A UUID from `list_gpus`; empty for the pool's own GPU. Another GPU reaches the pool by peer
  /// access. On a host channel, naming a GPU pins the pool so that kernels can use it.
  std::string gpu = {};
  /// Work on a copy, made as each job is received and written back as it is completed: for a GPU
  /// without peer access. It takes as much memory there as the pool. Not for producers.
  bool copy = false;
};

struct ConsumerOptions {
  /// The most jobs held at once, counting completed ones whose GPU work is still running.
  std::size_t max_held = limits::slots;
  std::size_t stage = 0;
  Placement placement = Placement();
  bool notify_systemd = false;
  /// The owner's socket. Only a peer with another user or another /dev/shm has to name it.
  std::string socket = {};
};

struct SubscriberOptions {
  Delivery delivery = Delivery::every;
  /// Subscribers that name the same group share its buffers among them. Empty for a group of one.
  std::string group = {};
  /// As for a consumer. 0 means no limit for `every`, and 1 for `latest`, which reserves them.
  std::size_t max_held = 0;
  Placement placement = Placement();
  bool notify_systemd = false;
  std::string socket = {};  ///< As for a consumer.
};

/// For a producer that joins a channel which another owns.
struct ClientOptions {
  Timeout drain_timeout = std::chrono::seconds{10};
  Placement placement = Placement();
  bool notify_systemd = false;
  std::string socket = {};  ///< As for a consumer.
};

}  // namespace baton

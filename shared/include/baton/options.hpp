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

struct ConstantSource {
  std::string name;
  TensorInfo tensor;
  /// Host memory, or device memory whose writes have finished. It is copied into the pool.
  const void* data = nullptr;
};

struct ChannelOptions {
  std::size_t slots = 64;
  std::size_t slot_bytes = 0;
  Backend backend = Backend::cuda_ipc;
  int device = 0;  ///< The CUDA ordinal, in the owner's process.
  Dispatch dispatch = Dispatch::adaptive;
  bool results = true;  ///< If false, a finished job's slot is freed without `collect`.
  std::size_t max_consumers = 64;
  std::vector<ConstantSource> constants = {};
  Timeout job_deadline = forever;  ///< Each job's deadline unless it sets its own.
  Timeout drain_timeout =
      std::chrono::seconds{10};  ///< How long closing waits for unfinished jobs.
  bool notify_systemd =
      false;  ///< Report readiness, and feed the watchdog from `acquire`/`collect`.
};

struct ConsumerOptions {
  /// The most jobs held at once, counting completed ones whose GPU work is still running.
  std::size_t max_held = limits::slots;
  bool notify_systemd = false;  ///< Report readiness, and feed the watchdog from `receive`.
};

}  // namespace baton

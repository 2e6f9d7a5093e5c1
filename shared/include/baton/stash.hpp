#pragma once

#include <baton/device.hpp>
#include <cstddef>
#include <memory>
#include <vector>

struct CUevent_st;

namespace baton {

/// Tracks work that was queued on some streams, and tells when it has finished. One thread at a
/// time may use it. Only `wait` blocks. Its calls throw `cuda` if the work has faulted.
class Completion {
 public:
  /// Tracks streams of this GPU. With -1, for the host, there is never work to wait for.
  explicit Completion(int device) : device_{device} {}

  /// Adds the work that is on the stream now. The stream need not outlive this object.
  void add_stream(Stream stream);
  /// Returns whether all the added work has finished.
  [[nodiscard]] bool is_done();
  /// Blocks until all the added work has finished.
  void wait();

 private:
  /// Memory that is private to this process, for data that is waiting for a slot or has had to
  /// leave one. No call waits for the GPU. One thread at a time may use it.
  friend class Stash;

  int device_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

/// Memory of this process alone, for data that waits for a slot or has had to leave one. Making and
/// destroying it never waits for the GPU. One thread at a time.
class Stash {
 public:
  /// Allocates memory on this GPU, or with -1 on the host. Throws `out_of_memory` if it does not
  /// fit.
  Stash(std::size_t bytes, int device);
  Stash(const Stash&) = delete;
  Stash& operator=(const Stash&) = delete;
  /// Frees the memory once the work in `work()` has finished.
  ~Stash();

  /// Returns the memory, which is null if its size is 0.
  [[nodiscard]] std::byte* data() const { return data_; }
  /// Returns the work that uses the memory. Add each stream to it after queueing such work.
  [[nodiscard]] Completion& work() { return work_; }

 private:
  std::byte* data_ = nullptr;
  Completion work_;
};

}  // namespace baton

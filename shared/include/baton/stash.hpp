#pragma once

#include <baton/device.hpp>
#include <cstddef>
#include <memory>
#include <vector>

struct CUevent_st;

namespace baton {

/// Tells when the work that was on some streams at certain moments has finished. One thread at a
/// time.
class Completion {
 public:
  /// For streams of this GPU; -1 for the host, where no work is ever left.
  explicit Completion(int device) : device_{device} {}

  /// Covers the work that is on the stream now. The stream need not outlive this object.
  void add_stream(Stream stream);
  [[nodiscard]] bool is_done();
  void wait();

 private:
  friend class Stash;

  int device_;
  std::vector<std::shared_ptr<CUevent_st>> events_;
};

/// Memory of this process alone, for data that waits for a slot or has had to leave one. Making and
/// destroying it never waits for the GPU. One thread at a time.
class Stash {
 public:
  /// On this GPU, or with -1 on the host. Throws `out_of_memory`.
  Stash(std::size_t bytes, int device);
  Stash(const Stash&) = delete;
  Stash& operator=(const Stash&) = delete;
  ~Stash();

  [[nodiscard]] std::byte* data() const { return data_; }
  /// Add each stream after queueing work on the memory. It is freed behind all that work.
  [[nodiscard]] Completion& work() { return work_; }

 private:
  std::byte* data_ = nullptr;
  Completion work_;
};

}  // namespace baton

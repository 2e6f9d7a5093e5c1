#pragma once

#include <atomic>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <mutex>
#include <unordered_map>
#include <variant>

#include "python/binding/binding.hpp"

namespace baton::python {

using Held = std::variant<std::monostate, SlotBatch, ResultBatch, JobBatch, SampleBatch>;

/// An endpoint's slots that are held back only because views of them are alive. Thread-safe.
class ViewedSlots {
 public:
  void add(std::span<const std::size_t> slots);
  void remove(std::span<const std::size_t> slots);
  [[nodiscard]] std::size_t count() const { return count_.load(); }

 private:
  std::mutex mutex_;
  std::unordered_map<std::size_t, std::size_t> leases_;  ///< By slot, which several may view.
  std::atomic<std::size_t> count_{0};
};

/// Which streams a lease's fence covers.
enum class Streams {
  current,  ///< The default one, and the frameworks' current ones at each view and at its end.
  named,    ///< Only those that are added to it, until it is first viewed.
};

/// A C++ lease, shared by its Python lease and by every view of its memory. The slots are given
/// back when the last of them goes, which may be on any thread and without the GIL; all else needs
/// it.
class Tenancy {
 public:
  template <class View>
  Tenancy(Batch<View> batch, int device, std::shared_ptr<ViewedSlots> viewed, Streams streams)
      : device_{device},
        streams_{streams},
        viewed_{std::move(viewed)},
        mapping_{batch.mapping()},
        held_{std::move(batch)} {}
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;
  ~Tenancy();

  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] Held& held() { return held_; }

  /// One slot, as the kind of view that it is or derives from.
  template <class View>
  [[nodiscard]] View view(std::size_t position) const {
    return std::visit(
        [&]<class Leased>(const Leased& leased) -> View {
          if constexpr (requires { View{leased[position]}; }) {
            return leased[position];
          } else {
            throw Error{ErrorCode::misuse, "the lease has been handed on"};
          }
        },
        held_);
  }

  /// As DLPack numbers streams.
  void add_stream(std::intptr_t stream);
  /// Adds the current stream of each framework that this process uses.
  void add_current_streams();
  /// Call before a framework views the memory, as the program may then use it on any stream.
  void follow_current_streams();

  /// Keeps the slots from being acquired again while views of them live, unless the channel would
  /// then have more than `most` kept slots. Says whether it does.
  bool keep(std::size_t most = limits::slots);
  /// Each of these three keeps the slots if they are `viewed`.
  void submit(Producer& producer, bool viewed);
  void complete(Consumer& consumer, bool viewed);
  void release(bool viewed);

  /// Makes a job that is released go back to the queue or, once `taken` is set, end as done.
  void requeue_unless_taken(const std::shared_ptr<Consumer>& consumer) { consumer_ = consumer; }
  bool taken = false;

 private:
  void count_as_viewed();

  int device_;
  Streams streams_;
  std::shared_ptr<ViewedSlots> viewed_;
  std::vector<std::size_t> viewed_slots_;
  std::shared_ptr<const void> mapping_;
  Held held_;
  std::optional<Kept> kept_;
  std::weak_ptr<Consumer> consumer_;
  std::vector<PyObject*> stream_owners_;  ///< CuPy destroys a stream with its object.
};

}  // namespace baton::python

#pragma once

#include <atomic>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <mutex>
#include <variant>

#include "python/binding/binding.hpp"

namespace baton::python {

using Held = std::variant<std::monostate, SlotBatch, ResultBatch, JobBatch, SampleBatch>;

/// An endpoint's slots that are held back only because views of them are alive.
struct Viewed {
  std::atomic<std::size_t> slots{0};
  std::mutex mutex;
  std::vector<Held> parked;  ///< Their views live on in a forked child, for all that we can tell.
};
using ViewLoad = std::shared_ptr<Viewed>;

/// Counts Python's own forks, which do not exec.
inline std::atomic<std::uint64_t> forks_made{0};

/// A C++ lease, shared by its Python lease and by every view of its memory. The slots are given
/// back when the last of them goes, which may be on any thread and without the GIL; all else needs
/// it.
class Tenancy {
 public:
  template <class View>
  Tenancy(Batch<View> batch, int device, ViewLoad load)
      : size_{batch.size()},
        device_{device},
        load_{std::move(load)},
        mapping_{batch.mapping()},
        held_{std::move(batch)} {}
  Tenancy(const Tenancy&) = delete;
  Tenancy& operator=(const Tenancy&) = delete;
  ~Tenancy();

  [[nodiscard]] std::size_t size() const { return size_; }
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

  void submit(Producer& producer);
  /// If views are alive, the slots are kept from being acquired again.
  void complete(Consumer& consumer, bool viewed);
  /// Makes the jobs end as done, rather than as dropped, when the last view goes.
  void complete_later(const std::shared_ptr<Consumer>& consumer) { completer_ = consumer; }
  /// If the process forks while views of host memory are alive, the slots are not given back.
  void park_after_fork() {
    forks_before_ = device_ < 0 ? std::optional{forks_made.load()} : std::nullopt;
  }
  /// Call when the Python lease lets go while views are alive.
  void outlive_lease();

 private:
  std::size_t size_;
  int device_;
  ViewLoad load_;
  bool loaded_ = false;
  std::optional<std::uint64_t> forks_before_;
  std::shared_ptr<const void> mapping_;
  Held held_;
  std::optional<Kept> kept_;
  std::weak_ptr<Consumer> completer_;
  std::vector<PyObject*> stream_owners_;  ///< CuPy destroys a stream with its object.
};

}  // namespace baton::python

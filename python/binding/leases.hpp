#pragma once

#include <baton/consumer.hpp>
#include <baton/producer.hpp>

#include "python/binding/tensor.hpp"

namespace baton::python {

/// Which streams a lease's fence covers.
enum class Streams {
  current,  ///< The default one, and the frameworks' current ones at each view and at its end.
  named,    ///< Only those that are added to it, until it is first viewed.
};

/// A lease as Python holds it: on a batch, or on one slot. The items of a batch share its handle.
class Handle {
 public:
  Handle(SharedLease lease, nb::object endpoint, Streams streams)
      : lease_{std::move(lease)}, endpoint_{std::move(endpoint)}, streams_{streams} {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  [[nodiscard]] SharedLease& lease() { return lease_; }
  /// A view of some of its memory, which the program may then use on any stream.
  [[nodiscard]] Tensor tensor(const void* data, const TensorInfo& info);
  /// Raises Misuse unless a consumer gave the lease.
  [[nodiscard]] Consumer& consumer() const;

  [[nodiscard]] nb::object endpoint() const { return endpoint_; }
  /// From now on, its fence covers the default stream and the frameworks' current ones.
  void follow_current_streams();

  void submit();
  void complete();
  void release();
  /// Ends the lease as a `with` block does. `exception` is None if the block raised none.
  void exit(nb::handle exception);

  /// What releasing does to a job. For Queue, an item that was not taken goes back.
  enum class OnRelease { fail, requeue, complete } on_release = OnRelease::fail;

 private:
  void note_current_streams();

  SharedLease lease_;
  nb::object endpoint_;
  Streams streams_;
};

/// The Python object for a whole handle: a Batch, or else a Slot, Job, Result or Sample.
nb::object make_lease(std::shared_ptr<Handle> handle, bool batch);
/// Throws unless `lease` is a whole batch or single lease.
Handle& handle_of(nb::handle lease);

// The endpoint that gave a lease. Each raises Misuse if it is of another kind.
Producer& producer_of(nb::handle endpoint);
Consumer& consumer_of(nb::handle endpoint);
/// Has that endpoint give a slot of the lease new memory. If the time runs out it raises, or with
/// `quietly` returns false.
bool reallocate(nb::handle endpoint, const SharedLease& lease, std::size_t position, bool on_host,
                std::size_t bytes, Seconds timeout, bool quietly);

}  // namespace baton::python

#pragma once

#include "python/binding/tensor.hpp"

namespace baton::python {

/// A lease as Python holds it: on a batch, or on one slot. The items of a batch share its handle.
class Handle {
 public:
  Handle(std::shared_ptr<Tenancy> tenancy, nb::object endpoint)
      : tenancy_{std::move(tenancy)}, endpoint_{std::move(endpoint)} {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  [[nodiscard]] bool has_ended() const { return !tenancy_; }
  [[nodiscard]] bool is_viewed() const { return tenancy_.use_count() > 1; }
  /// Throws once the lease has ended.
  [[nodiscard]] Tenancy& tenancy() const;
  [[nodiscard]] Tensor tensor(const void* data, const TensorInfo& info) const;
  [[nodiscard]] Consumer& consumer() const;

  void submit();
  void complete();
  void release();
  /// Leaves a `with` block.
  void exit(nb::handle exception);

 private:
  void let_go();

  std::shared_ptr<Tenancy> tenancy_;
  nb::object endpoint_;
};

/// The Python object for a whole handle: a Batch, or else a Slot, Job, Result or Sample.
nb::object make_lease(std::shared_ptr<Handle> handle, bool batch);
/// Throws unless `lease` is a whole batch or single lease.
Handle& handle_of(nb::handle lease);

// What leases need of the endpoints that gave them. Each throws once its endpoint is closed.
const std::shared_ptr<Producer>& producer_of(nb::handle endpoint);
const std::shared_ptr<Consumer>& consumer_of(nb::handle endpoint);

}  // namespace baton::python

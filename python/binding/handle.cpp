// How a Python lease ends.
#include "python/binding/leases.hpp"

namespace baton::python {

Handle::~Handle() {
  try {
    release();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    // The interpreter is shutting down, and the streams noted so far must do.
  }
}

Tenancy& Handle::tenancy() const {
  if (!tenancy_) {
    throw Error{ErrorCode::misuse, "the lease has been handed on or released"};
  }
  return *tenancy_;
}

Tensor Handle::tensor(const void* data, const TensorInfo& info) const {
  const bool read_only = std::holds_alternative<SampleBatch>(tenancy().held());
  return {tenancy_, tenancy_.get(), data, info, tenancy_->device(), read_only};
}

Consumer& Handle::consumer() const { return *consumer_of(endpoint_); }

void Handle::submit() {
  tenancy().add_current_streams();
  tenancy().submit(*producer_of(endpoint_));
  let_go();
}

void Handle::complete() {
  tenancy().add_current_streams();
  tenancy().complete(consumer(), is_viewed());
  let_go();
}

void Handle::complete_later() {
  tenancy().park_after_fork();
  tenancy().complete_later(consumer_of(endpoint_));
  release();
}

void Handle::release() {
  if (tenancy_) {
    const nb::error_scope pending;  // A lease may be dropped while an exception unwinds.
    tenancy_->add_current_streams();
    let_go();
  }
}

void Handle::exit(nb::handle exception) {
  if (!tenancy_) {
    return;
  }
  if (const auto* jobs = std::get_if<JobBatch>(&tenancy_->held())) {
    for (std::size_t job = 0; job < jobs->size() && !exception.is_none(); ++job) {
      (*jobs)[job].fail(nb::repr(exception).c_str());
    }
    complete();
  } else if (std::holds_alternative<SlotBatch>(tenancy_->held()) && exception.is_none()) {
    submit();
  } else {
    release();
  }
}

void Handle::let_go() {
  if (is_viewed()) {
    tenancy_->outlive_lease();
  }
  tenancy_.reset();
  endpoint_.reset();
}

}  // namespace baton::python

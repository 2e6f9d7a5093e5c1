// How a Python lease ends.
#include "python/binding/leases.hpp"

namespace baton::python {

namespace {

std::string describe(nb::handle exception) {
  try {
    return to_utf8(nb::repr(exception));
  } catch (const nb::python_error&) {
    return nb::inst_name(exception).c_str();
  }
}

}  // namespace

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
  // The endpoint may be closed by another thread while this one waits for room.
  const auto producer = producer_of(endpoint_);
  tenancy().submit(*producer, is_viewed());
  let_go();
}

void Handle::complete() {
  tenancy().add_current_streams();
  tenancy().complete(consumer(), is_viewed());
  let_go();
}

void Handle::release() {
  if (tenancy_) {
    const nb::error_scope pending;  // A lease may be dropped while an exception unwinds.
    const support::ScopeExit end{[this] {
      tenancy_->release(is_viewed());
      let_go();
    }};
    tenancy_->add_current_streams();
  }
}

void Handle::exit(nb::handle exception) {
  if (!tenancy_) {
    return;
  }
  if (const auto* jobs = std::get_if<JobBatch>(&tenancy_->held())) {
    for (std::size_t job = 0; job < jobs->size() && !exception.is_none(); ++job) {
      (*jobs)[job].fail(describe(exception));
    }
    complete();
  } else if (std::holds_alternative<SlotBatch>(tenancy_->held()) && exception.is_none()) {
    submit();
  } else {
    release();
  }
}

void Handle::let_go() {
  tenancy_.reset();
  endpoint_.reset();
}

}  // namespace baton::python

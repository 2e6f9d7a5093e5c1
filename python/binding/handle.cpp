// How a Python lease ends.
#include "python/binding/leases.hpp"
#include "python/binding/waiting.hpp"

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
    // The interpreter is shutting down, so only the streams noted so far can be fenced.
  }
}

Tensor Handle::tensor(const void* data, const TensorInfo& info) {
  SharedLease::Memory& memory = lease_.memory();
  follow_current_streams();
  return {lease_.view(), &memory, data, info, memory.device(), lease_.is<SampleView>()};
}

void Handle::follow_current_streams() {
  if (std::exchange(streams_, Streams::current) == Streams::named) {
    add_stream(lease_.memory(), 0);
  }
}

Consumer& Handle::consumer() const { return consumer_of(endpoint_); }

void Handle::note_current_streams() {
  SharedLease::Memory& memory = lease_.memory();
  if (streams_ == Streams::current) {
    add_current_streams(memory);
  }
}

void Handle::submit() {
  note_current_streams();
  const nb::object endpoint = endpoint_;
  Producer& producer = producer_of(endpoint);
  if (lease_.is<ResultView>() && producer.max_queued() != 0) {
    // It may wait for room. Other threads must find the lease ended meanwhile, not half moved.
    SharedLease waiting = std::move(lease_);
    const support::ScopeExit put_back{[&] { lease_ = std::move(waiting); }};
    wait_unlocked([&] { waiting.submit(producer); });
  } else {
    lease_.submit(producer);
  }
  endpoint_.reset();
}

void Handle::complete() {
  note_current_streams();
  lease_.complete(consumer());
  endpoint_.reset();
}

void Handle::release() {
  if (lease_.has_ended()) {
    return;
  }
  const nb::error_scope pending;  // A lease may be dropped while an exception unwinds.
  const support::ScopeExit end{[this] {
    try {
      if (on_release != OnRelease::fail) {
        on_release == OnRelease::complete ? lease_.complete(consumer())
                                          : lease_.requeue(consumer());
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // This fails after a fault, a fork or a close, or during a capture. Drop the job instead.
    }
    lease_.release();
    endpoint_.reset();
  }};
  note_current_streams();
}

void Handle::exit(nb::handle exception) {
  if (lease_.has_ended()) {
    return;
  }
  if (lease_.is<JobView>()) {
    for (std::size_t job = 0; job < lease_.size() && !exception.is_none(); ++job) {
      lease_.slot<JobView>(job).fail(describe(exception));
    }
    complete();
  } else if (lease_.is<WriteView>() && !lease_.is<ResultView>() && exception.is_none()) {
    submit();
  } else {
    release();
  }
}

}  // namespace baton::python

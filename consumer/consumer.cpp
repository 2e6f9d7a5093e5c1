#include <baton/consumer.hpp>

#include "consumer/admission.hpp"
#include "consumer/receiver.hpp"
#include "shared/fail.hpp"

namespace baton {

namespace {

Consumer attach_or_throw(std::string_view name, const ConsumerOptions& options, Timeout timeout) {
  auto consumer = Consumer::attach(name, options, timeout);
  if (!consumer) {
    detail::fail(ErrorCode::timed_out, "no owner of channel \"", name, "\" answered within ",
                 std::chrono::duration<double>{timeout}.count(),
                 " s; start its producer, or check the name with `baton status`");
  }
  return *std::move(consumer);
}

}  // namespace

Consumer::Consumer(std::string_view name, const ConsumerOptions& options, Timeout timeout)
    : Consumer{attach_or_throw(name, options, timeout)} {}

Maybe<Consumer> Consumer::attach(std::string_view name, const ConsumerOptions& options,
                                 Timeout timeout) {
  auto seat = detail::take_seat(name, options, timeout);
  if (!seat) {
    return Status::timed_out;
  }
  return Consumer{detail::make_process_bound<detail::Receiver>(std::move(seat), options)};
}

Consumer::Consumer(std::shared_ptr<detail::Receiver> receiver) : receiver_{std::move(receiver)} {}
Consumer::Consumer(Consumer&&) noexcept = default;
Consumer& Consumer::operator=(Consumer&&) noexcept = default;
Consumer::~Consumer() = default;

detail::Receiver& Consumer::receiver() const {
  if (!receiver_) {
    detail::fail(ErrorCode::misuse, "the consumer was moved from");
  }
  receiver_->birthplace().require_here();
  return *receiver_;
}

Maybe<Job> Consumer::receive(Stream stream, Timeout timeout) {
  return detail::lease_from<Job>(receiver().receive(stream, 1, timeout));
}

Maybe<JobBatch> Consumer::receive_batch(Stream stream, std::size_t most, Timeout timeout) {
  return detail::lease_from<JobBatch>(
      receiver().receive(stream, detail::batch_size(most), timeout));
}

void Consumer::complete(Job&& job) {
  receiver().complete(job.hold_);
  job.surrender();
}

void Consumer::complete(JobBatch&& jobs) { receiver().complete(jobs.hold_); }

void Consumer::fail(Job&& job, std::string_view message) {
  receiver().seat()->require_own(job.hold_);
  job.fail(message);
  complete(std::move(job));
}

Constant Consumer::constant(std::string_view name) const {
  return receiver().seat()->constant(name);
}

bool Consumer::has_constant(std::string_view name) const {
  return receiver().seat()->find_constant(name).has_value();
}

Backend Consumer::backend() const { return receiver().backend(); }

int Consumer::device() const { return receiver().device(); }

}  // namespace baton

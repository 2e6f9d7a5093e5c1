#include <baton/subscriber.hpp>
#include <baton/support/fail.hpp>

#include "consumer/receive/receiver.hpp"
#include "shared/peer/attach/admission.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

namespace {

using namespace detail;

template <class Endpoint>
Endpoint or_throw(Maybe<Endpoint> attached, std::string_view name, Timeout timeout) {
  if (!attached) {
    fail(ErrorCode::timed_out, "no owner of channel \"", name, "\" answered within ",
         std::chrono::duration<double>{timeout}.count(),
         " s; start its producer, or check the name with `baton status`");
  }
  return *std::move(attached);
}

std::uint32_t checked_max_held(std::size_t max_held) {
  if (max_held == 0) {
    fail(ErrorCode::invalid_argument, "max_held must be at least 1");
  }
  return static_cast<std::uint32_t>(std::min(max_held, limits::slots));
}

template <class Endpoint>
Maybe<Endpoint> attach_as(std::string_view name, const AttachRequest& request, Timeout timeout) {
  auto peer = attach_peer(name, request, timeout);
  if (!peer) {
    return Status::timed_out;
  }
  return Endpoint{make_process_bound<Receiver>(std::move(peer), request.request)};
}

}  // namespace

Receiver& Reader::receiver() const {
  if (!receiver_) {
    fail(ErrorCode::misuse, "the consumer or subscriber was moved from");
  }
  receiver_->fork_guard().require_same_process();
  return *receiver_;
}

Constant Reader::constant(std::string_view name) const { return receiver().peer()->constant(name); }

bool Reader::has_constant(std::string_view name) const {
  const auto peer = receiver().peer();
  return peer->mapping().find_constant(name, peer).has_value();
}

bool Reader::flush(Timeout timeout) { return receiver().peer()->waiting().flush(timeout); }

ChannelStatus Reader::status() const { return take_snapshot(receiver().peer()->segment()); }

SlotCounts Reader::slots() const { return count_slots(receiver().peer()->layout()); }

Backend Reader::backend() const { return receiver().backend(); }

int Reader::device() const { return receiver().device(); }

Consumer::Consumer(std::string_view name, const ConsumerOptions& options, Timeout timeout)
    : Consumer{or_throw(attach(name, options, timeout), name, timeout)} {}

Maybe<Consumer> Consumer::attach(std::string_view name, const ConsumerOptions& options,
                                 Timeout timeout) {
  const PeerRequest request{
      Role::consumer, 0, checked_max_held(options.max_held), options.stage, {}};
  return attach_as<Consumer>(name, attach_request(request, options), timeout);
}

Maybe<Job> Consumer::receive(Stream stream, Timeout timeout) {
  return lease_from<Job>(receiver().receive(stream, 1, timeout));
}

Maybe<JobBatch> Consumer::receive_batch(Stream stream, std::size_t most, Timeout timeout,
                                        Timeout linger) {
  return lease_from<JobBatch>(receiver().receive(stream, batch_size(most), timeout, linger));
}

Stacked Consumer::stack(JobBatch& jobs) {
  receiver().peer()->leases().prepare_to_end(jobs.lease_);
  return jobs.lease_.stack();
}

void Consumer::complete(Job&& job) {
  receiver().complete(job.lease_);
  job.surrender();
}

void Consumer::complete(JobBatch&& jobs) { receiver().complete(jobs.lease_); }

Kept Consumer::complete_and_keep(JobBatch&& jobs) {
  Kept kept = jobs.keep();
  complete(std::move(jobs));
  return kept;
}

void Consumer::requeue(JobBatch&& jobs) { receiver().requeue(jobs.lease_); }

void Consumer::fail(Job&& job, std::string_view message) {
  receiver().peer()->leases().prepare_to_end(job.lease_);
  job.fail(message);
  complete(std::move(job));
}

Subscriber::Subscriber(std::string_view name, const SubscriberOptions& options, Timeout timeout)
    : Subscriber{or_throw(attach(name, options, timeout), name, timeout)} {}

Maybe<Subscriber> Subscriber::attach(std::string_view name, const SubscriberOptions& options,
                                     Timeout timeout) {
  const bool latest = options.delivery == Delivery::latest;
  const std::size_t usual = latest ? 1 : limits::slots;
  PeerRequest request{Role::subscriber,
                      latest,
                      checked_max_held(options.max_held == 0 ? usual : options.max_held),
                      0,
                      {}};
  if (!options.group.empty()) {
    require_valid_name(options.group);
    store_text(request.group, options.group);
  }
  return attach_as<Subscriber>(name, attach_request(request, options), timeout);
}

Maybe<Sample> Subscriber::receive(Stream stream, Timeout timeout) {
  return lease_from<Sample>(receiver().receive(stream, 1, timeout));
}

Maybe<SampleBatch> Subscriber::receive_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<SampleBatch>(receiver().receive(stream, batch_size(most), timeout));
}

}  // namespace baton

#include <baton/shared_lease.hpp>
#include <baton/subscriber.hpp>
#include <baton/support/fail.hpp>

#include "consumer/receive/receiver.hpp"
#include "shared/peer/attach/admission.hpp"
#include "shared/peer/endpoint.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

namespace {

using namespace detail;

template <class Public>
Public or_throw(Maybe<Public> attached, std::string_view name, Timeout timeout) {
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

template <class Public>
Maybe<Public> attach_as(std::string_view name, const PeerRequest& role, const auto& options,
                        Timeout timeout) {
  const AttachRequest request = attach_request(role, options);
  const auto peer = attach_peer(name, request, timeout);
  if (!peer) {
    return Status::timed_out;
  }
  const auto make = [role](std::shared_ptr<Peer> own) {
    return make_process_bound<Receiver>(std::move(own), role);
  };
  auto endpoint = std::make_shared<Endpoint<Receiver>>(make(peer), peer);
  if (options.reconnect) {
    endpoint->follow(request, make);
  }
  return Public{std::move(endpoint)};
}

}  // namespace

Reader::Reader(std::shared_ptr<Endpoint<Receiver>> endpoint) : endpoint_{std::move(endpoint)} {}

Endpoint<Receiver>& Reader::endpoint() const {
  return unless_moved(endpoint_, "consumer or subscriber");
}

std::shared_ptr<Receiver> Reader::receiver() const { return endpoint().get(); }

Maybe<RawLease> Reader::take(Stream stream, std::size_t most, Timeout timeout, Timeout linger) {
  return endpoint().wait(timeout,
                         [&](Receiver& own) { return own.receive(stream, most, timeout, linger); });
}

void Reader::leave() noexcept {
  if (endpoint_) {
    endpoint_->leave();
  }
}

int Reader::fileno() { return endpoint().descriptor(Alerts::Call::take); }

void Reader::interrupt() const noexcept {
  if (endpoint_) {
    endpoint_->interrupt();
  }
}

bool Reader::take_interrupt() const { return endpoint().take_interrupt(); }

std::size_t Reader::viewed() const { return endpoint().viewed(); }

Constant Reader::constant(std::string_view name) const {
  return receiver()->peer()->constant(name);
}

bool Reader::has_constant(std::string_view name) const {
  const auto peer = receiver()->peer();
  return peer->mapping().find_constant(name, peer).has_value();
}

bool Reader::flush(Timeout timeout) { return receiver()->peer()->waiting().flush(timeout); }

ChannelStatus Reader::status() const { return take_snapshot(receiver()->peer()->segment()); }

SlotCounts Reader::slots() const { return count_slots(receiver()->peer()->layout()); }

Backend Reader::backend() const { return receiver()->backend(); }

int Reader::device() const { return receiver()->device(); }

Consumer::Consumer(std::string_view name, const ConsumerOptions& options, Timeout timeout)
    : Consumer{or_throw(attach(name, options, timeout), name, timeout)} {}

Maybe<Consumer> Consumer::attach(std::string_view name, const ConsumerOptions& options,
                                 Timeout timeout) {
  const PeerRequest request{
      Role::consumer, 0, checked_max_held(options.max_held), options.stage, {}};
  return attach_as<Consumer>(name, request, options, timeout);
}

Maybe<Job> Consumer::receive(Stream stream, Timeout timeout) {
  return lease_from<Job>(take(stream, 1, timeout));
}

Maybe<JobBatch> Consumer::receive_batch(Stream stream, std::size_t most, Timeout timeout,
                                        Timeout linger) {
  return lease_from<JobBatch>(take(stream, batch_size(most), timeout, linger));
}

Maybe<Job> Consumer::claim(Stream stream, std::size_t index, std::uint64_t tag, Timeout timeout) {
  const auto own = endpoint().find();
  return own ? lease_from<Job>(own->claim(stream, index, tag, timeout)) : Status::closed;
}

Stacked Consumer::stack(JobBatch& jobs) { return receiver()->stack(jobs.lease_); }

void Consumer::complete(Job&& job) {
  receiver()->complete(job.lease_);
  job.surrender();
}

void Consumer::complete(JobBatch&& jobs) { receiver()->complete(jobs.lease_); }

Kept Consumer::complete_and_keep(JobBatch&& jobs) {
  Kept kept = jobs.keep();
  complete(std::move(jobs));
  return kept;
}

Status Consumer::reallocate(const JobView& job, std::size_t bytes, Timeout timeout) {
  return receiver()->reallocate(job.address(), Part::data, bytes, timeout);
}

Status Consumer::reallocate_host(const JobView& job, std::size_t bytes, Timeout timeout) {
  return receiver()->reallocate(job.address(), Part::host_data, bytes, timeout);
}

void Consumer::requeue(JobBatch&& jobs) { receiver()->requeue(jobs.lease_); }

void Consumer::fail(Job&& job, std::string_view message) {
  receiver()->prepare_to_end(job.lease_);
  job.fail(message);
  complete(std::move(job));
}

Stacked SharedLease::stack(Consumer& consumer) {
  require(is<JobView>(), "only jobs can be stacked; use runs()");
  return consumer.receiver()->stack(memory_->lease_);
}

void SharedLease::complete(Consumer& consumer) {
  const auto receiver = consumer.receiver();
  require(is<JobView>(), "only jobs can be completed");
  end_by([&](RawLease& lease) { receiver->complete(lease); });
}

void SharedLease::requeue(Consumer& consumer) {
  const auto receiver = consumer.receiver();
  require(is<JobView>(), "only jobs can be queued again");
  end_by([&](RawLease& lease) { receiver->requeue(lease); });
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
  return attach_as<Subscriber>(name, request, options, timeout);
}

Maybe<Sample> Subscriber::receive(Stream stream, Timeout timeout) {
  return lease_from<Sample>(take(stream, 1, timeout));
}

Maybe<SampleBatch> Subscriber::receive_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<SampleBatch>(take(stream, batch_size(most), timeout));
}

}  // namespace baton

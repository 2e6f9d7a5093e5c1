#include <baton/producer.hpp>
#include <baton/shared_lease.hpp>
#include <baton/support/fail.hpp>

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/cancel.hpp"
#include "producer/send/sender.hpp"
#include "shared/peer/attach/admission.hpp"
#include "shared/peer/endpoint.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

using detail::batch_size;
using detail::lease_from;

Producer::Producer(std::string_view name, const ChannelOptions& options)
    : Producer{detail::make_process_bound<detail::Sender>(name, options)} {}

Producer::Producer(const std::shared_ptr<detail::Sender>& sender)
    : endpoint_{std::make_shared<detail::Endpoint<detail::Sender>>(
          sender, sender->peer().shared_from_this())},
      has_results_{sender->peer().config().results != 0} {}

Maybe<Producer> Producer::attach(std::string_view name, const ClientOptions& options,
                                 Timeout timeout) {
  if (options.placement.copy) {
    detail::fail(ErrorCode::invalid_argument, "a producer cannot work on a copy of the pool");
  }
  const auto request = detail::attach_request({Role::producer, 0, 0, 0, {}}, options);
  auto peer = detail::attach_peer(name, request, timeout);
  if (!peer) {
    return Status::timed_out;
  }
  const auto make = [options](std::shared_ptr<detail::Peer> own) {
    return detail::make_process_bound<detail::Sender>(std::move(own), options);
  };
  Producer client{make(std::move(peer))};
  if (options.reconnect) {
    client.endpoint().follow(request, make);
  }
  return client;
}

detail::Endpoint<detail::Sender>& Producer::endpoint() const {
  return detail::unless_moved(endpoint_, "producer");
}

std::shared_ptr<detail::Sender> Producer::sender() const { return endpoint().get(); }

void Producer::leave() noexcept {
  if (endpoint_) {
    endpoint_->leave();
  }
}

bool Producer::is_open() const {
  const auto own = endpoint().find();
  return own && own->ending(detail::Clock::now()) == Status::ok;
}

int Producer::fileno() {
  return has_results_ ? endpoint().descriptor(detail::Alerts::Call::take) : acquire_fileno();
}

int Producer::acquire_fileno() { return endpoint().descriptor(detail::Alerts::Call::acquire); }

void Producer::interrupt() const noexcept {
  if (endpoint_) {
    endpoint_->interrupt();
  }
}

bool Producer::take_interrupt() const { return endpoint().take_interrupt(); }

std::size_t Producer::viewed() const { return endpoint().viewed(); }

Maybe<Slot> Producer::acquire(Stream stream, std::size_t bytes, Timeout timeout) {
  return lease_from<Slot>(endpoint().wait(
      timeout, [&](detail::Sender& own) { return own.acquire(stream, 1, bytes, timeout); }));
}

Maybe<Slot> Producer::acquire(Stream stream, Timeout timeout) {
  return acquire(stream, 0, timeout);
}

Maybe<SlotBatch> Producer::acquire_batch(Stream stream, std::size_t most, Timeout timeout) {
  return acquire_batch(stream, most, 0, timeout);
}

Status Producer::reallocate(const WriteView& slot, std::size_t bytes, Timeout timeout) {
  const auto own = endpoint().find();
  return own ? own->reallocate(slot.address(), detail::Part::data, bytes, timeout) : Status::closed;
}

Status Producer::reallocate_host(const WriteView& slot, std::size_t bytes, Timeout timeout) {
  const auto own = endpoint().find();
  return own ? own->reallocate(slot.address(), detail::Part::host_data, bytes, timeout)
             : Status::closed;
}

bool Producer::memory_is_short() const {
  const auto own = sender();
  return std::ranges::any_of(own->peer().layout().header.memory_wanted_until_ns,
                             [now = detail::to_nanoseconds(detail::Clock::now())](
                                 const auto& until) { return until.load() > now; });
}

Maybe<SlotBatch> Producer::acquire_batch(Stream stream, std::size_t most, std::size_t bytes,
                                         Timeout timeout) {
  return lease_from<SlotBatch>(endpoint().wait(timeout, [&](detail::Sender& own) {
    return own.acquire(stream, batch_size(most), bytes, timeout);
  }));
}

void Producer::submit(Slot&& slot) {
  sender()->submit(slot.lease_);
  slot.surrender();
}

void Producer::submit(Result&& result) {
  sender()->submit(result.lease_);
  result.surrender();
}

void SharedLease::submit(Producer& producer) {
  const auto sender = producer.sender();
  require(is<WriteView>(), "only slots and results can be submitted");
  end_by([&](detail::RawLease& lease) { sender->submit(lease); });
}

void Producer::submit(SlotBatch&& slots) { sender()->submit(slots.lease_); }

void Producer::submit(ResultBatch&& results) { sender()->submit(results.lease_); }

Maybe<Result> Producer::collect(Stream stream, Timeout timeout) {
  return lease_from<Result>(endpoint().wait(
      timeout, [&](detail::Sender& own) { return own.collect(stream, 1, timeout); }));
}

Maybe<ResultBatch> Producer::collect_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<ResultBatch>(endpoint().wait(timeout, [&](detail::Sender& own) {
    return own.collect(stream, batch_size(most), timeout);
  }));
}

std::size_t Producer::close() {
  const auto own = endpoint().find();
  return close(own ? own->drain_timeout() : Timeout::zero());
}

std::size_t Producer::close(Timeout drain_timeout) {
  const auto own = endpoint().find();
  if (!own) {
    leave();  // A client that is between owners must not wait for the next.
    return 0;
  }
  return own->close(drain_timeout);
}

std::size_t Producer::cancel(std::uint64_t tag) {
  const auto own = sender();
  const auto records = own->peer().layout().records;
  return own->cancel([&](std::uint32_t slot) { return records[slot].tag.load() == tag; });
}

bool Producer::is_queued(std::uint64_t tag) const {
  const auto own = sender();
  const detail::Peer& peer = own->peer();
  return std::ranges::any_of(peer.routing().cancellable(0), [&](const auto& job) {
    return peer.layout().marks[job.slot].origin.load() == peer.index() &&
           peer.layout().records[job.slot].tag.load() == tag;
  });
}

bool Producer::flush(Timeout timeout) { return sender()->peer().waiting().flush(timeout); }

Status Producer::drain(Timeout timeout) {
  const auto own = endpoint().find();
  return own ? own->drain(timeout) : Status::closed;
}

void Producer::finish() { sender()->finish(); }

bool Producer::wait_for_consumers(std::size_t count, Timeout timeout) {
  return sender()->wait_until(sender()->peer().layout().header.consumers, count, timeout);
}

bool Producer::wait_for_producers(std::size_t count, Timeout timeout) {
  return sender()->wait_until(sender()->peer().layout().header.producers, count, timeout);
}

int Producer::device() const { return sender()->peer().mapping().gpu(); }

std::size_t Producer::consumers() const {
  return sender()->peer().layout().header.consumers.load();
}

std::size_t Producer::outstanding() const { return sender()->outstanding(); }

std::size_t Producer::max_queued() const { return sender()->peer().config().max_queued; }

std::vector<OverdueJob> Producer::overdue() const {
  return detail::overdue_jobs(sender()->peer(), detail::Clock::now());
}

Constant Producer::constant(std::string_view name) const { return sender()->peer().constant(name); }

ChannelStatus Producer::status() const { return detail::take_snapshot(sender()->peer().segment()); }

}  // namespace baton

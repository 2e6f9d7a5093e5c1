#include <baton/producer.hpp>
#include <baton/support/fail.hpp>

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/cancel.hpp"
#include "producer/send/sender.hpp"
#include "shared/peer/attach/admission.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

using detail::batch_size;
using detail::lease_from;

Producer::Producer(std::string_view name, const ChannelOptions& options)
    : sender_{detail::make_process_bound<detail::Sender>(name, options)} {}

Maybe<Producer> Producer::attach(std::string_view name, const ClientOptions& options,
                                 Timeout timeout) {
  if (options.placement.copy) {
    detail::fail(ErrorCode::invalid_argument, "a producer cannot work on a copy of the pool");
  }
  auto peer = detail::attach_peer(
      name, detail::attach_request({Role::producer, 0, 0, 0, {}}, options), timeout);
  if (!peer) {
    return Status::timed_out;
  }
  return Producer{detail::make_process_bound<detail::Sender>(std::move(peer), options)};
}

detail::Sender& Producer::sender() const {
  if (!sender_) {
    detail::fail(ErrorCode::misuse, "the producer was moved from");
  }
  sender_->peer().fork_guard().require_same_process();
  return *sender_;
}

Maybe<Slot> Producer::acquire(Stream stream, std::size_t bytes, Timeout timeout) {
  return lease_from<Slot>(sender().acquire(stream, 1, bytes, timeout));
}

Maybe<Slot> Producer::acquire(Stream stream, Timeout timeout) {
  return acquire(stream, 0, timeout);
}

Maybe<SlotBatch> Producer::acquire_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<SlotBatch>(sender().acquire(stream, batch_size(most), 0, timeout));
}

void Producer::submit(Slot&& slot) {
  sender().submit(slot.lease_);
  slot.surrender();
}

void Producer::submit(Result&& result) {
  sender().submit(result.lease_);
  result.surrender();
}

void Producer::submit(SlotBatch&& slots) { sender().submit(slots.lease_); }

void Producer::submit(ResultBatch&& results) { sender().submit(results.lease_); }

Maybe<Result> Producer::collect(Stream stream, Timeout timeout) {
  return lease_from<Result>(sender().collect(stream, 1, timeout));
}

Maybe<ResultBatch> Producer::collect_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<ResultBatch>(sender().collect(stream, batch_size(most), timeout));
}

std::size_t Producer::close() { return close(sender().drain_timeout()); }

std::size_t Producer::close(Timeout drain_timeout) { return sender().close(drain_timeout); }

std::size_t Producer::cancel(std::uint64_t tag) {
  const auto records = sender().peer().layout().records;
  return sender().cancel([&](std::uint32_t slot) { return records[slot].tag.load() == tag; });
}

bool Producer::is_queued(std::uint64_t tag) const {
  const detail::Peer& peer = sender().peer();
  return std::ranges::any_of(peer.routing().cancellable(0), [&](const auto& job) {
    return peer.layout().marks[job.slot].origin.load() == peer.index() &&
           peer.layout().records[job.slot].tag.load() == tag;
  });
}

bool Producer::flush(Timeout timeout) { return sender().peer().waiting().flush(timeout); }

Status Producer::drain(Timeout timeout) { return sender().drain(timeout); }

void Producer::finish() { sender().finish(); }

bool Producer::wait_for_consumers(std::size_t count, Timeout timeout) {
  return sender().wait_until(sender().peer().layout().header.consumers, count, timeout);
}

bool Producer::wait_for_producers(std::size_t count, Timeout timeout) {
  return sender().wait_until(sender().peer().layout().header.producers, count, timeout);
}

int Producer::device() const { return sender().peer().mapping().gpu(); }

std::size_t Producer::consumers() const { return sender().peer().layout().header.consumers.load(); }

std::size_t Producer::outstanding() const { return sender().outstanding(); }

std::size_t Producer::max_queued() const { return sender().peer().config().max_queued; }

std::vector<OverdueJob> Producer::overdue() const {
  return detail::overdue_jobs(sender().peer(), detail::Clock::now());
}

Constant Producer::constant(std::string_view name) const { return sender().peer().constant(name); }

ChannelStatus Producer::status() const { return detail::take_snapshot(sender().peer().segment()); }

}  // namespace baton

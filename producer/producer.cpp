#include <baton/producer.hpp>

#include "producer/owner.hpp"
#include "shared/fail.hpp"
#include "shared/snapshot.hpp"

namespace baton {

using detail::batch_size;
using detail::lease_from;

Producer::Producer(std::string_view name, const ChannelOptions& options)
    : owner_{detail::make_process_bound<detail::Owner>(name, options)} {}

Producer::Producer(Producer&&) noexcept = default;
Producer& Producer::operator=(Producer&&) noexcept = default;
Producer::~Producer() = default;

detail::Owner& Producer::owner() const {
  if (!owner_) {
    detail::fail(ErrorCode::misuse, "the producer was moved from");
  }
  owner_->seat().birthplace().require_here();
  return *owner_;
}

Maybe<Slot> Producer::acquire(Stream stream, Timeout timeout) {
  return lease_from<Slot>(owner().acquire(stream, 1, timeout));
}

Maybe<SlotBatch> Producer::acquire_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<SlotBatch>(owner().acquire(stream, batch_size(most), timeout));
}

void Producer::submit(Slot&& slot) {
  owner().submit(slot.hold_);
  slot.surrender();
}

void Producer::submit(Result&& result) {
  owner().submit(result.hold_);
  result.surrender();
}

void Producer::submit(SlotBatch&& slots) { owner().submit(slots.hold_); }

void Producer::submit(ResultBatch&& results) { owner().submit(results.hold_); }

Maybe<Result> Producer::collect(Stream stream, Timeout timeout) {
  return lease_from<Result>(owner().collect(stream, 1, timeout));
}

Maybe<ResultBatch> Producer::collect_batch(Stream stream, std::size_t most, Timeout timeout) {
  return lease_from<ResultBatch>(owner().collect(stream, batch_size(most), timeout));
}

std::size_t Producer::close() { return close(owner().drain_timeout()); }

std::size_t Producer::close(Timeout drain_timeout) { return owner().close(drain_timeout); }

bool Producer::wait_for_consumers(std::size_t count, Timeout timeout) {
  if (const std::size_t seats = owner().seat().layout().seats.size() - 1; count > seats) {
    detail::fail(ErrorCode::invalid_argument, "cannot wait for ", count,
                 " consumers on a channel with ", seats, " seats; raise max_consumers");
  }
  return owner().wait_for_consumers(count, timeout);
}

std::size_t Producer::consumers() const { return owner().seat().layout().header.consumers.load(); }

std::size_t Producer::outstanding() const { return owner().ledger().outstanding(); }

std::vector<OverdueJob> Producer::overdue() const {
  return owner().ledger().overdue(detail::Clock::now());
}

Constant Producer::constant(std::string_view name) const { return owner().seat().constant(name); }

ChannelStatus Producer::status() const { return detail::take_snapshot(owner().seat().segment()); }

}  // namespace baton

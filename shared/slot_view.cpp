#include <algorithm>
#include <baton/slot_view.hpp>

#include "shared/fail.hpp"
#include "shared/seat.hpp"

namespace baton {

namespace {

using detail::fail;

detail::SlotRecord& record_of(const detail::SlotAddress& address) {
  return address.seat->layout().records[address.slot];
}

detail::SlotMarks& marks_of(const detail::SlotAddress& address) {
  return address.seat->layout().marks[address.slot];
}

}  // namespace

const detail::SlotAddress& SlotView::address() const {
  if (address_.seat == nullptr) {
    fail(ErrorCode::misuse, "the lease was moved from or already handed on");
  }
  return address_;
}

void* SlotView::memory() const {
  if (address().lost) {
    fail(ErrorCode::misuse, "job ", tag(),
         " was lost and has no memory; check outcome() first, and fill a new slot to repeat it");
  }
  return address_.seat->pool() + address_.slot * address_.seat->layout().geometry.slot_stride;
}

std::size_t SlotView::capacity() const { return address().seat->layout().geometry.slot_bytes; }

std::uint64_t SlotView::tag() const {
  return record_of(address()).tag.load(std::memory_order_relaxed);
}

std::span<const std::byte> SlotView::user_bytes() const {
  const detail::SlotRecord& record = record_of(address());
  return {record.user_bytes.data(), std::min<std::size_t>(record.user_size, limits::user_bytes)};
}

TensorInfo SlotView::tensor() const { return record_of(address()).tensor.load(capacity()); }

void SlotView::describe(const TensorInfo& tensor) const {
  if (tensor.bytes() > capacity()) {
    fail(ErrorCode::invalid_argument, "channel \"", address_.seat->segment().name(),
         "\": a tensor of ", tensor.bytes(), " bytes does not fit a slot of ", capacity(),
         "; raise slot_bytes");
  }
  record_of(address_).tensor.store(tensor);
}

void WriteView::set_tag(std::uint64_t tag) const {
  record_of(address()).tag.store(tag, std::memory_order_relaxed);
}

void WriteView::set_user_bytes(std::span<const std::byte> bytes) const {
  if (bytes.size() > limits::user_bytes) {
    fail(ErrorCode::invalid_argument, "a job carries at most ", limits::user_bytes,
         " user bytes, not ", bytes.size(), "; put the rest in the slot");
  }
  detail::SlotRecord& record = record_of(address());
  std::ranges::copy(bytes, record.user_bytes.begin());
  record.user_size = static_cast<std::uint8_t>(bytes.size());
}

void WriteView::set_deadline(Timeout deadline) const {
  const auto nanoseconds = deadline == forever ? 0 : std::max<Timeout::rep>(deadline.count(), 1);
  record_of(address()).deadline_ns.store(static_cast<std::uint64_t>(nanoseconds),
                                         std::memory_order_relaxed);
}

void WriteView::set_repeatable(std::size_t retries) const {
  if (retries > limits::retries) {
    fail(ErrorCode::invalid_argument, "a job is repeated at most ", limits::retries, " times, not ",
         retries);
  }
  record_of(address()).retries_allowed = static_cast<std::uint8_t>(retries);
}

void JobView::fail(std::string_view message) const {
  // A faulted seat's jobs are no longer its own.
  if (address().seat->record().state.load() != detail::SeatState::faulted) {
    detail::store_text(record_of(address()).message, message);
    marks_of(address()).outcome.store(Outcome::failed, std::memory_order_relaxed);
  }
}

Outcome ResultView::outcome() const {
  if (address().lost) {
    return Outcome::lost;
  }
  const Outcome outcome = marks_of(address()).outcome.load(std::memory_order_relaxed);
  return outcome == Outcome::done || outcome == Outcome::cancelled ? outcome : Outcome::failed;
}

std::string ResultView::message() const {
  const bool explained = outcome() == Outcome::failed || outcome() == Outcome::lost;
  return explained ? detail::load_text(record_of(address()).message) : std::string{};
}

int ResultView::consumer_pid() const {
  return marks_of(address()).consumer_pid.load(std::memory_order_relaxed);
}

}  // namespace baton

#include <algorithm>
#include <baton/slot_view.hpp>
#include <baton/support/fail.hpp>
#include <cstring>

#include "shared/peer/peer.hpp"

namespace baton {

namespace {

using detail::fail;
using detail::Part;

detail::SlotRecord& record_of(const detail::SlotAddress& address) {
  return address.peer->layout().records[address.slot];
}

detail::SlotMarks& marks_of(const detail::SlotAddress& address) {
  return address.peer->layout().marks[address.slot];
}

std::span<const std::byte> load_note(const detail::SlotAddress& address, Part part,
                                     std::size_t size) {
  if (size == 0) {
    return {};
  }
  const auto room = address.peer->memory().find(address.slot, part);
  return {room.data, std::min(size, room.bytes)};
}

std::uint32_t store_note(const detail::SlotAddress& address, Part part,
                         std::span<const std::byte> bytes) {
  address.peer->memory().write_note(address.slot, part, bytes.size(),
                                    [&bytes](std::span<std::byte> room) {
                                      // The bytes may be the old note's.
                                      if (!bytes.empty()) {
                                        std::memmove(room.data(), bytes.data(), bytes.size());
                                      }
                                    });
  return static_cast<std::uint32_t>(bytes.size());
}

void store_limit(detail::Counter& field, detail::SmallCounter& in_use, Timeout limit) {
  const auto nanoseconds = limit == forever ? 0 : std::max<Timeout::rep>(limit.count(), 1);
  field.store(static_cast<std::uint64_t>(nanoseconds), std::memory_order_relaxed);
  if (nanoseconds != 0 && in_use.load(std::memory_order_relaxed) == 0) {
    in_use.store(1);
  }
}

}  // namespace

const detail::SlotAddress& ReadView::address() const {
  if (address_.peer == nullptr) {
    fail(ErrorCode::misuse, "the lease was moved from or already handed on");
  }
  return address_;
}

std::byte* ReadView::memory(bool on_host) const {
  if (address().lost) {
    fail(ErrorCode::misuse, "job ", tag(),
         " was lost and has no memory; check outcome() first, and fill a new slot to repeat it");
  }
  address_.peer->leases().threads().note_use(address_.slot);
  return address_.peer->memory().find(address_.slot, on_host ? Part::host_data : Part::data).data;
}

std::size_t ReadView::capacity() const {
  return address().peer->memory().capacity(address_.slot, Part::data);
}

std::size_t ReadView::host_capacity() const {
  return address().peer->memory().capacity(address_.slot, Part::host_data);
}

std::uint64_t ReadView::sequence() const {
  return record_of(address()).sequence.load(std::memory_order_relaxed);
}

std::uint64_t SampleView::missed() const {
  return address().peer->routing().missed_before(address().slot);
}

std::uint64_t ReadView::tag() const {
  return record_of(address()).tag.load(std::memory_order_relaxed);
}

std::span<const std::byte> ReadView::user_bytes() const {
  return load_note(address(), Part::user_bytes, record_of(address()).user_size);
}

std::span<const std::byte> ReadView::reply() const {
  return load_note(address(), Part::reply, record_of(address()).reply_size);
}

TensorInfo ReadView::tensor() const { return record_of(address()).tensor.load(capacity()); }

void SlotView::describe(const TensorInfo& tensor) const {
  if (tensor.bytes() > capacity()) {
    fail(ErrorCode::invalid_argument, "channel \"", address().peer->segment().name(),
         "\": a tensor of ", tensor.bytes(), " bytes does not fit a slot of ", capacity(),
         "; acquire that many bytes, or raise slot_bytes");
  }
  // Only a new slot is checked for overlap: a job or a result may be described again over the named
  // tensors that it came with.
  const bool is_new =
      address().peer->states().word(address().slot).state == detail::SlotState::writing;
  for (const NamedTensor& named : is_new ? tensors() : std::vector<NamedTensor>{}) {
    if (named.offset < tensor.bytes() && named.tensor.bytes() != 0) {
      fail(ErrorCode::invalid_argument, "the described tensor would overlap tensor \"", named.name,
           "\"; describe the slot before adding named tensors, or call clear_tensors");
    }
  }
  record_of(address()).tensor.store(tensor);
}

void WriteView::set_tag(std::uint64_t tag) const {
  record_of(address()).tag.store(tag, std::memory_order_relaxed);
}

void WriteView::set_user_bytes(std::span<const std::byte> bytes) const {
  record_of(address()).user_size = store_note(address(), Part::user_bytes, bytes);
}

void JobView::set_reply(std::span<const std::byte> bytes) const {
  record_of(address()).reply_size = store_note(address(), Part::reply, bytes);
}

void WriteView::set_deadline(Timeout deadline) const {
  store_limit(record_of(address()).deadline_ns, address().peer->layout().header.has_deadlines,
              deadline);
}

void WriteView::set_expiry(Timeout expiry) const {
  store_limit(record_of(address()).expiry_ns, address().peer->layout().header.has_expiries, expiry);
}

void WriteView::set_repeatable(std::size_t retries) const {
  if (retries > limits::retries) {
    fail(ErrorCode::invalid_argument, "a job is repeated at most ", limits::retries, " times, not ",
         retries);
  }
  record_of(address()).retries_allowed = static_cast<std::uint8_t>(retries);
}

void JobView::fail(std::string_view message) const {
  // After a fault the monitor takes the peer's slots over, so the peer must not write their
  // records.
  if (address().peer->record().state.load() != detail::PeerPhase::faulted) {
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

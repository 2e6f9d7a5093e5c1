#include <algorithm>
#include <baton/lease.hpp>

#include "shared/fail.hpp"
#include "shared/seat.hpp"

namespace baton::detail {

Hold::Hold(std::shared_ptr<Seat> seat, HoldKind kind, std::span<const std::uint32_t> slots,
           Stream stream)
    : seat_{std::move(seat)}, kind_{kind}, slot_{slots.front()}, stream_{stream} {
  if (slots.size() > 1) {
    slots_.assign(slots.begin(), slots.end());
  }
}

Hold& Hold::operator=(Hold&& other) noexcept {
  if (this != &other) {
    drop();
    seat_ = std::move(other.seat_);
    kind_ = other.kind_;
    slot_ = other.slot_;
    stream_ = other.stream_;
    slots_ = std::move(other.slots_);
    streams_ = std::move(other.streams_);
  }
  return *this;
}

std::span<const std::uint32_t> Hold::slots() const noexcept {
  if (!seat_) {
    return {};
  }
  return slots_.empty() ? std::span{&slot_, 1} : std::span{slots_};
}

std::span<const Stream> Hold::streams() const noexcept {
  return streams_.empty() ? std::span{&stream_, 1} : std::span{streams_};
}

SlotAddress Hold::address(std::size_t position) const {
  if (position >= slots().size()) {
    fail(ErrorCode::misuse, "a batch of ", slots().size(), " has no slot ", position);
  }
  return {seat_.get(), slots()[position], kind_ == HoldKind::lost_result};
}

SlotTable Hold::table(std::size_t first, std::size_t count) const {
  if (first > slots().size() || count > slots().size() - first) {
    fail(ErrorCode::misuse, "a batch of ", slots().size(), " has no ", count, " slots from ",
         first);
  }
  SlotTable table{};
  if (count > 0) {
    // Asked of a view, which refuses the memory of a lost job.
    const SlotView view{address(first)};
    table.stride = seat_->layout().geometry.slot_stride;
    table.pool = view.data<char>() - view.index() * table.stride;
    table.count = static_cast<std::uint32_t>(count);
    std::ranges::transform(slots().subspan(first, count), table.slots,
                           [](std::uint32_t slot) { return static_cast<std::uint16_t>(slot); });
  }
  return table;
}

void Hold::add_stream(Stream stream) {
  if (std::ranges::count(streams(), stream) == 0) {
    if (streams_.empty()) {
      streams_.push_back(stream_);
    }
    streams_.push_back(stream);
  }
}

Hold Hold::split_off(std::size_t position) {
  if (position >= slots().size()) {
    return {};
  }
  if (position == 0) {
    return std::move(*this);
  }
  auto streams = streams_;
  Hold tail{seat_, kind_, slots().subspan(position), stream_};
  tail.streams_ = std::move(streams);
  slots_.resize(position);
  return tail;
}

void Hold::drop() noexcept {
  if (seat_) {
    seat_->abandon(*this);
  }
}

}  // namespace baton::detail

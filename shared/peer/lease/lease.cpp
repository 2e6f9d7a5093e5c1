#include <algorithm>
#include <baton/lease.hpp>

#include "shared/peer/peer.hpp"
#include "shared/util/fail.hpp"

namespace baton::detail {

namespace {

TensorInfo rows_of(const TensorInfo& row, std::size_t count, std::size_t bytes_apart) {
  std::vector shape{static_cast<std::int64_t>(count)};
  std::vector strides{static_cast<std::int64_t>(bytes_apart / size_of(row.dtype()))};
  shape.insert(shape.end(), row.shape().begin(), row.shape().end());
  strides.insert(strides.end(), row.strides().begin(), row.strides().end());
  return {row.dtype(), shape, strides};
}

}  // namespace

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
    gathered_ = std::move(other.gathered_);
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
  if (seat_) {
    seat_->threads().note_stream(slots(), stream);
  }
  if (std::ranges::count(streams(), stream) == 0) {
    if (streams_.empty()) {
      streams_.push_back(stream_);
    }
    streams_.push_back(stream);
  }
}

void Hold::replace_stream(Stream old_stream, Stream new_stream) {
  std::ranges::replace(streams_, old_stream, new_stream);
  stream_ = stream_ == old_stream ? new_stream : stream_;
}

Hold Hold::keep() const {
  if (!seat_) {
    fail(ErrorCode::misuse, "the lease was moved from or already handed on");
  }
  return seat_->keep(*this);
}

Hold Hold::split_off(std::size_t position) {
  if (position >= slots().size()) {
    return {};
  }
  if (position == 0) {
    return std::move(*this);
  }
  if (gathered_.memory) {
    fail(ErrorCode::misuse, "a batch cannot be split once it has been gathered");
  }
  auto streams = streams_;
  Hold tail{seat_, kind_, slots().subspan(position), stream_};
  tail.streams_ = std::move(streams);
  slots_.resize(position);
  return tail;
}

Hold Hold::twin(HoldKind kind) const {
  Hold twin{seat_, kind, slots(), stream_};
  twin.streams_ = streams_;
  twin.gathered_ = gathered_;
  return twin;
}

Hold Hold::split_off_if(const std::function<bool(std::uint32_t)>& goes) {
  if (slots_.empty()) {
    return split_off(goes(slot_) ? 0 : 1);
  }
  const auto going = std::ranges::stable_partition(slots_, std::not_fn(goes));
  return split_off(slots_.size() - going.size());
}

std::vector<Stacked> Hold::runs() const {
  const Slots all = slots();
  std::vector<Stacked> runs;
  for (std::size_t first = 0, end = 0; first < all.size(); first = end) {
    const SlotView head{address(first)};
    const TensorInfo row = head.tensor();
    while (++end < all.size() && all[end] == all[end - 1] + 1 &&
           ReadView{address(end)}.tensor() == row) {
    }
    runs.push_back({head.data(), rows_of(row, end - first, seat_->layout().geometry.slot_stride)});
  }
  return runs;
}

Stacked Hold::stack() {
  const TensorInfo row = ReadView{address(0)}.tensor();
  for (std::size_t position = 1; position < slots().size(); ++position) {
    if (ReadView{address(position)}.tensor() != row) {
      fail(ErrorCode::invalid_argument, "job ", position,
           " of the batch is not described like job 0; split the batch there");
    }
  }
  if (row.bytes() == 0) {
    return {SlotView{address(0)}.data(), rows_of(row, slots().size(), 0)};
  }
  if (const auto views = runs(); views.size() == 1 && !seat_->device().traits().far) {
    return views.front();
  }
  if (!gathered_.memory) {
    gathered_ = seat_->gather(*this, row.bytes());
  } else if (gathered_.row_bytes != row.bytes()) {
    fail(ErrorCode::misuse, "the jobs were described anew after the batch was gathered");
  }
  return {gathered_.memory.get(), rows_of(row, slots().size(), row.bytes()), true};
}

void Hold::drop() noexcept {
  if (seat_) {
    seat_->abandon(*this);
  }
}

}  // namespace baton::detail

std::size_t baton::Kept::count_in_channel() const {
  return hold_.seat() == nullptr ? 0 : detail::count_kept(hold_.seat()->layout());
}

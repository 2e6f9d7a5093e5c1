#include <algorithm>
#include <baton/lease.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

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

RawLease::RawLease(std::shared_ptr<Peer> peer, LeaseKind kind, std::span<const std::uint32_t> slots,
                   Stream stream, Instant taken_at)
    : peer_{std::move(peer)},
      kind_{kind},
      slot_{slots.front()},
      stream_{stream},
      taken_at_{taken_at} {
  if (slots.size() > 1) {
    slots_.assign(slots.begin(), slots.end());
  }
}

RawLease& RawLease::operator=(RawLease&& other) noexcept {
  if (this != &other) {
    drop();
    peer_ = std::move(other.peer_);
    kind_ = other.kind_;
    slot_ = other.slot_;
    stream_ = other.stream_;
    taken_at_ = other.taken_at_;
    slots_ = std::move(other.slots_);
    streams_ = std::move(other.streams_);
    gathered_ = std::move(other.gathered_);
  }
  return *this;
}

std::span<const std::uint32_t> RawLease::slots() const noexcept {
  if (!peer_) {
    return {};
  }
  return slots_.empty() ? std::span{&slot_, 1} : std::span{slots_};
}

std::span<const Stream> RawLease::streams() const noexcept {
  return streams_.empty() ? std::span{&stream_, stream_ == no_stream() ? 0U : 1U}
                          : std::span{streams_};
}

SlotAddress RawLease::address(std::size_t position) const {
  if (position >= slots().size()) {
    fail(ErrorCode::misuse, "a batch of ", slots().size(), " has no slot ", position);
  }
  return {peer_.get(), slots()[position], kind_ == LeaseKind::lost_result};
}

SlotTable RawLease::table(std::size_t first, std::size_t count) const {
  if (first > slots().size() || count > slots().size() - first) {
    fail(ErrorCode::misuse, "a batch of ", slots().size(), " has no ", count, " slots from ",
         first);
  }
  if (count == 0) {
    return {};
  }
  // Asked of a view, which refuses the memory of a lost job.
  static_cast<void>(SlotView{address(first)}.data());
  return peer_->memory().table(slots().subspan(first, count));
}

void RawLease::add_stream(Stream stream) {
  if (peer_) {
    peer_->leases().threads().note_stream(slots(), stream);
  }
  if (streams().empty()) {
    stream_ = stream;
  } else if (stream != no_stream() && std::ranges::count(streams(), stream) == 0) {
    if (streams_.empty()) {
      streams_.push_back(stream_);
    }
    streams_.push_back(stream);
  }
}

void RawLease::replace_stream(Stream old_stream, Stream new_stream) {
  std::ranges::replace(streams_, old_stream, new_stream);
  stream_ = stream_ == old_stream ? new_stream : stream_;
}

RawLease RawLease::keep() const {
  if (!peer_) {
    fail(ErrorCode::misuse, "the lease was moved from or already handed on");
  }
  return peer_->leases().keep(*this);
}

RawLease RawLease::split_off(std::size_t position) {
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
  RawLease tail{peer_, kind_, slots().subspan(position), stream_, taken_at_};
  tail.streams_ = std::move(streams);
  slots_.resize(position);
  return tail;
}

RawLease RawLease::twin(LeaseKind kind) const {
  RawLease twin{peer_, kind, slots(), stream_, taken_at_};
  twin.streams_ = streams_;
  twin.gathered_ = gathered_;
  return twin;
}

RawLease RawLease::split_off_if(const std::function<bool(std::uint32_t)>& goes) {
  if (slots_.empty()) {
    return split_off(goes(slot_) ? 0 : 1);
  }
  const auto going = std::ranges::stable_partition(slots_, std::not_fn(goes));
  return split_off(slots_.size() - going.size());
}

std::vector<Stacked> RawLease::runs() const {
  const Slots all = slots();
  std::vector<Stacked> runs;
  for (std::size_t first = 0, end = 0; first < all.size(); first = end) {
    const SlotView head{address(first)};
    const TensorInfo row = head.tensor();
    const std::size_t stride = round_up(head.capacity(), limits::slot_alignment);
    const auto follows = [&](const ReadView& next) {
      return next.data() == head.data<std::byte>() + (end - first) * stride && next.tensor() == row;
    };
    while (++end < all.size() && follows(ReadView{address(end)})) {
    }
    runs.push_back({head.data(), rows_of(row, end - first, stride)});
  }
  return runs;
}

Stacked RawLease::stack() {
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
  if (const auto views = runs(); views.size() == 1 && !peer_->mapping().traits().far) {
    return views.front();
  }
  if (!gathered_.memory) {
    gathered_ = peer_->leases().gather(*this, row.bytes());
  } else if (gathered_.row_bytes != row.bytes()) {
    fail(ErrorCode::misuse, "the jobs were described anew after the batch was gathered");
  }
  return {gathered_.memory.get(), rows_of(row, slots().size(), row.bytes()), true};
}

void RawLease::drop() noexcept {
  if (peer_) {
    peer_->leases().abandon(*this);
  }
}

}  // namespace baton::detail

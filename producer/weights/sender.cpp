// A stream of weights is a broadcast that lasts for one version. Its budget holds two buckets, so
// one is filled while the other is read.
#include "producer/send/sender.hpp"

#include <baton/support/fail.hpp>
#include <baton/weights_sender.hpp>

#include "producer/weights/moves.hpp"
#include "shared/peer/lease/named_tensors.hpp"
#include "shared/protocol/bucket_note.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

namespace detail {

namespace {

constexpr std::size_t least_buffer = std::size_t{4} << 20;
/// On the host, the buckets' descriptions count against the same budget.
constexpr std::size_t description_room = std::size_t{1} << 20;
/// So that their descriptions fit that room, with names of the usual length.
constexpr std::size_t most_tensors = 2048;

ChannelOptions stream_channel(const WeightsSenderOptions& options) {
  require_cast(options.cast);
  if (options.buffer_bytes < least_buffer) {
    fail(ErrorCode::invalid_argument, "buffer_bytes must be at least ", least_buffer, ", not ",
         options.buffer_bytes);
  }
  // Each bucket that a receiver keeps has a slot, and up to two chunks.
  ChannelOptions channel = weights_channel(
      {options.backend, options.device, most_chunks / 2, options.socket, options.socket_group});
  channel.retain = false;
  channel.when_full = WhenFull::block;
  channel.user_bytes = sizeof(BucketNote);
  channel.max_bytes = options.buffer_bytes;
  return channel;
}

}  // namespace

/// The implementation of WeightsSender.
class BucketWriter {
 public:
  BucketWriter(std::string_view name, const WeightsSenderOptions& options)
      : sender_{name, stream_channel(options)}, cast_{options.cast} {
    const std::size_t room = options.buffer_bytes - (device() < 0 ? description_room : 0);
    const std::size_t unit = peer().layout().geometry.chunk_unit(Side::main);
    bucket_bytes_ = room / 2 / unit * unit;
    peer().memory().carve_whole_chunks();
  }
  BucketWriter(const BucketWriter&) = delete;
  BucketWriter& operator=(const BucketWriter&) = delete;
  ~BucketWriter() {
    // Closed here, as a Sender would warn of the buckets that were not read.
    const WaitCheck suspended;
    sender_.close({});
  }

  [[nodiscard]] int device() const { return peer().mapping().gpu(); }
  void require_same_process() const { peer().fork_guard().require_same_process(); }

  bool wait_for_receivers(std::size_t count, Timeout timeout) {
    if (count > limits::subscriptions) {
      fail(ErrorCode::invalid_argument, "weights have at most ", limits::subscriptions,
           " receivers, not ", count);
    }
    return sender_.wait_until(peer().layout().header.consumers, count, timeout);
  }

  void add(const WeightSource& source, std::optional<Stream> stream, Timeout timeout) {
    const TensorInfo stored = stored_as(source, cast_);
    const TensorMove move = plan_move(source, stored, 0);
    if (stream && source.location.device >= 0) {
      require_running(source.location.device, *stream);
    }
    const auto put = [&](const TensorInfo& tensor, std::size_t start) {
      const std::size_t offset = make_room(tensor.bytes(), timeout);
      const Location place{WriteView{bucket_.address(0)}.data<std::byte>() + offset, device()};
      if (copy_part(move, {start, tensor.bytes()}, source.location.device, stream, place)) {
        bucket_.add_stream(*stream);
      }
      tensors_.push_back({source.name, tensor, offset});
    };
    if (stored.bytes() <= bucket_bytes_) {
      put(stored, 0);
      return;
    }
    if (!tensors_.empty()) {
      send({});
    }
    for (std::size_t start = 0; start < stored.bytes(); start += bucket_bytes_) {
      const std::size_t bytes = std::min(bucket_bytes_, stored.bytes() - start);
      put({DType::uint8, {static_cast<std::int64_t>(bytes)}}, start);
      BucketNote note{.piece_start = start};
      note.whole.store(stored);
      send(note);
    }
  }

  void finish(Timeout timeout) {
    if (bucket_.peer() == nullptr) {
      make_room(0, timeout);
    }
    send({.is_last = 1});
    require_ok(sender_.drain(timeout));
  }

 private:
  [[nodiscard]] Peer& peer() const { return sender_.peer(); }

  /// Returns the offset of this many bytes in the open bucket, which may be a new one.
  std::size_t make_room(std::size_t bytes, Timeout timeout) {
    if (bytes > bucket_bytes_ - used_ || tensors_.size() == most_tensors) {
      send({});
    }
    if (bucket_.peer() == nullptr) {
      auto lease = sender_.acquire(no_stream(), 1, bucket_bytes_, timeout);
      require_ok(lease.status());
      bucket_ = std::move(*lease);
    }
    return std::exchange(used_, used_ + round_up(bytes, limits::slot_alignment));
  }

  void send(const BucketNote& note) {
    WriteView{bucket_.address(0)}.set_user_bytes(std::as_bytes(std::span{&note, 1}));
    Descriptions{tensors_}.write_to(bucket_.address(0));
    sender_.submit(bucket_);
    tensors_.clear();
    used_ = 0;
  }

  void require_ok(Status status) const {
    if (status == Status::ok) {
      return;
    }
    std::string pids;
    for (const PeerStatus& receiver : take_snapshot(peer().segment()).consumers) {
      pids += concat(pids.empty() ? "" : ", ", receiver.pid);
    }
    fail(ErrorCode::timed_out, "a receiver of \"", peer().segment().name(),
         "\" took no more weights in time (receivers: ", pids, ")");
  }

  Sender sender_;
  std::optional<DType> cast_;
  std::size_t bucket_bytes_ = 0;
  RawLease bucket_;
  std::vector<NamedTensor> tensors_;
  std::size_t used_ = 0;
};

}  // namespace detail

WeightsSender::WeightsSender(std::string_view name, const WeightsSenderOptions& options)
    : writer_{detail::make_process_bound<detail::BucketWriter>(name, options)} {}

std::shared_ptr<detail::BucketWriter> WeightsSender::take_writer() {
  if (!writer_) {
    detail::fail(ErrorCode::misuse, "this sender of weights has finished, failed or been moved");
  }
  writer_->require_same_process();
  return std::move(writer_);
}

bool WeightsSender::wait_for_receivers(std::size_t count, Timeout timeout) {
  auto writer = take_writer();
  const bool came = writer->wait_for_receivers(count, timeout);
  writer_ = std::move(writer);
  return came;
}

void WeightsSender::add(const WeightSource& source, std::optional<Stream> stream, Timeout timeout) {
  auto writer = take_writer();
  writer->add(source, stream, timeout);
  writer_ = std::move(writer);
}

void WeightsSender::finish(Timeout timeout) { take_writer()->finish(timeout); }

}  // namespace baton

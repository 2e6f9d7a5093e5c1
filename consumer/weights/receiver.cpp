#include <baton/admin.hpp>
#include <baton/support/fail.hpp>
#include <baton/weights_receiver.hpp>
#include <cstring>
#include <map>

#include "consumer/weights/windows.hpp"
#include "shared/protocol/bucket_note.hpp"

namespace baton {

namespace detail {

namespace {

[[noreturn]] void fail_as_no_stream(const Segment& segment) {
  fail(ErrorCode::invalid_argument, "channel \"", segment.name(), "\" is no stream of weights",
       segment.layout().config().retain != 0 ? "; bind or load shared weights" : "");
}

void require_stream(const Segment& segment) {
  if (const ChannelConfig& config = segment.layout().config();
      config.retain != 0 || config.user_bytes != sizeof(BucketNote)) {
    fail_as_no_stream(segment);
  }
}

BucketNote note_of(const RawLease& bucket) {
  const std::span<const std::byte> bytes = SampleView{bucket.address(0)}.user_bytes();
  BucketNote note{.mark = 0};
  std::memcpy(&note, bytes.data(), std::min(bytes.size(), sizeof(note)));
  if (note.mark != BucketNote::usual_mark) {
    fail_as_no_stream(bucket.peer()->segment());
  }
  return note;
}

}  // namespace

struct Bucket {
  RawLease lease;  ///< Ends after the view, which waits for the work that reads through it.
  std::size_t chunk;
  std::shared_ptr<const std::byte> view;
};

/// The implementation of WeightsReceiver.
class BucketReader {
 public:
  BucketReader(std::string_view name, std::string socket)
      : name_{name}, socket_{std::move(socket)} {
    require_valid_name(name);
  }
  BucketReader(const BucketReader&) = delete;
  BucketReader& operator=(const BucketReader&) = delete;
  ~BucketReader() { end(Status::closed); }

  Maybe<std::vector<ReceivedWeight>> receive(Timeout timeout) {
    fork_guard_.require_same_process();
    move_on();
    const Instant deadline = deadline_after(timeout);
    while (ending_ == Status::ok) {
      if (auto due = arrived_.extract(opened_)) {
        return open(std::move(due.mapped()));
      }
      if (!receiver_ && !find_a_sender(deadline - Clock::now())) {
        return Status::timed_out;
      }
      auto taken = receiver_->receive(no_stream(), 1, deadline - Clock::now());
      if (taken.status() == Status::timed_out) {
        return Status::timed_out;
      }
      if (taken.status() == Status::closed || taken.status() == Status::owner_lost) {
        end(is_late_ ? Status::ok : Status::owner_lost);
      } else if (taken && !is_late_) {
        const std::uint64_t sequence = SampleView{taken->address(0)}.sequence();
        arrived_.emplace(sequence, std::move(*taken));
      }
    }
    return ending_;
  }

 private:
  /// Tells the sender that the last bucket has been read. If the program keeps some of it, the
  /// sender goes beyond its budget instead of waiting for ever.
  void move_on() {
    if (const auto bucket = std::exchange(current_, nullptr); bucket.use_count() > 1) {
      bucket->lease = bucket->lease.keep();
    }
  }

  /// Leaves the channel, although the program may keep some buckets. Their views need no lease once
  /// the sender can never write that memory again.
  void end(Status ending) noexcept {
    ending_ = ending;
    for (const auto& opened : std::exchange(buckets_, {})) {
      if (const auto bucket = opened.lock()) {
        Chunks{bucket->lease.peer()->layout()}.taint(bucket->chunk);
        bucket->lease = {};
      }
    }
    current_.reset();
    arrived_.clear();
    receiver_.reset();
  }

  /// Each version has a new channel, whose sender is waiting, so this looks more often than a peer
  /// that attaches.
  bool find_a_sender(Timeout timeout) {
    wait_for(timeout, [this](const WaitTime&, Retry& retry) {
      receiver_ = subscribe(name_, socket_, {}, require_stream);
      return receiver_ ? Status::ok : retry.after(Awaiting::backlog);
    });
    // Read before the first `receive`, from which on the sender counts this receiver.
    is_late_ = receiver_ && receiver_->peer()->layout().header.submitted.load() != 0;
    return receiver_ != nullptr;
  }

  std::vector<ReceivedWeight> open(RawLease lease) try {
    const BucketNote note = note_of(lease);
    const WholeChunk chunk{lease};
    const int device = lease.peer()->mapping().gpu();
    const auto bucket = make_process_bound<Bucket>(std::move(lease), chunk.index(), chunk.view());
    std::vector<ReceivedWeight> weights;
    for (auto& [name, tensor, offset] : SampleView{bucket->lease.address(0)}.tensors()) {
      const TensorInfo whole = note.whole.described != 0 ? note.whole.load(SIZE_MAX) : tensor;
      weights.push_back({std::move(name),
                         whole,
                         note.piece_start,
                         tensor.bytes(),
                         device,
                         {bucket, bucket->view.get() + offset}});
    }
    current_ = bucket;
    std::erase_if(buckets_, [](const auto& earlier) { return earlier.expired(); });
    buckets_.push_back(bucket);
    ++opened_;
    if (note.is_last != 0) {
      end(Status::finished);
    }
    return weights;
  } catch (...) {
    end(Status::owner_lost);  // Without this bucket, the version can never be complete.
    throw;
  }

  std::string name_;
  std::string socket_;
  ForkGuard fork_guard_;
  std::unique_ptr<Receiver> receiver_;
  bool is_late_ = false;  ///< Whether it has missed the start of this sender's version.
  /// By sequence. A bucket overtakes an earlier one whose copies are still running.
  std::map<std::uint64_t, RawLease> arrived_;
  std::uint64_t opened_ = 0;
  std::shared_ptr<Bucket> current_;
  std::vector<std::weak_ptr<Bucket>> buckets_;
  Status ending_ = Status::ok;
};

}  // namespace detail

WeightsReceiver::WeightsReceiver(std::string_view name, std::string socket)
    : reader_{detail::make_process_bound<detail::BucketReader>(name, std::move(socket))} {}

Maybe<std::vector<ReceivedWeight>> WeightsReceiver::receive(Timeout timeout) {
  if (!reader_) {
    detail::fail(ErrorCode::misuse, "the receiver of weights was moved from");
  }
  return reader_->receive(timeout);
}

}  // namespace baton

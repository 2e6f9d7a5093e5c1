#include <baton/admin.hpp>
#include <baton/support/fail.hpp>
#include <baton/weights_receiver.hpp>
#include <cstring>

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
  RawLease lease;  ///< Ends after the window, which waits for the work that reads through it.
  std::unique_ptr<Window> window;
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
  ~BucketReader() { leave(); }

  Maybe<std::vector<ReceivedWeight>> receive(Timeout timeout) {
    fork_guard_.require_same_process();
    move_on();
    const Instant deadline = deadline_after(timeout);
    while (ending_ == Status::ok && take_next(deadline)) {
      try {
        return open_next();
      } catch (const Error& error) {
        // The sender is needed to map the bucket, and may have ended or been stopped.
        if (error.code() == ErrorCode::closed) {
          lose_the_sender();
        } else if (error.code() != ErrorCode::timed_out) {
          throw;
        } else if (Clock::now() >= deadline) {
          break;
        }
        WaitCheck::run_if_due(Clock::now());
      }
    }
    return ending_ == Status::ok ? Status::timed_out : ending_;
  }

 private:
  /// Tells the sender that the last bucket has been read. If the program keeps some of it, the
  /// sender goes beyond its budget instead of waiting for ever.
  void move_on() {
    if (const auto bucket = std::exchange(current_, nullptr); bucket.use_count() > 1) {
      bucket->lease = bucket->lease.keep();
    }
  }

  /// Leaves the channel, although the program may keep some buckets. Their windows need no lease
  /// once the sender can never write that memory again.
  void leave() noexcept {
    for (const auto& opened : std::exchange(buckets_, {})) {
      if (const auto bucket = opened.lock()) {
        const Layout& layout = bucket->lease.peer()->layout();
        const Extents extents{layout, bucket->lease.slots().front()};
        Chunks{layout}.taint(extents.piece(Part::data).place.chunk);
        bucket->lease = {};
      }
    }
    current_.reset();
    next_ = {};
    receiver_.reset();
  }

  void lose_the_sender() {
    leave();
    ending_ = opened_ == 0 ? Status::ok : Status::owner_lost;
  }

  /// Each version has a new channel, whose sender is waiting, so this looks more often than a peer
  /// that attaches.
  void find_a_sender(Timeout timeout) {
    wait_for(timeout, [this](const WaitTime&, Retry& retry) {
      receiver_ = subscribe(name_, socket_, {}, require_stream);
      return receiver_ ? Status::ok : retry.after(Awaiting::backlog);
    });
  }

  /// Returns whether `next_` has the bucket that is due.
  bool take_next(Instant deadline) {
    while (next_.peer() == nullptr && ending_ == Status::ok) {
      if (!receiver_) {
        find_a_sender(deadline - Clock::now());
      }
      auto taken = receiver_ ? receiver_->receive(no_stream(), 1, deadline - Clock::now())
                             : Maybe<RawLease>{Status::timed_out};
      if (taken.status() == Status::timed_out) {
        break;
      }
      if (taken.status() == Status::closed || taken.status() == Status::owner_lost) {
        lose_the_sender();
      } else if (taken && SampleView{taken->address(0)}.sequence() == opened_) {
        next_ = std::move(*taken);  // Any other is of a version whose start this receiver missed.
      }
    }
    return next_.peer() != nullptr;
  }

  std::vector<ReceivedWeight> open_next() {
    const BucketNote note = note_of(next_);
    const Window::Chunk chunk = chunk_of(next_);
    const int device = next_.peer()->mapping().gpu();
    const auto bucket = make_process_bound<Bucket>();
    bucket->window = open_window(device, chunk.bytes);
    bucket->window->show(chunk);
    std::vector<ReceivedWeight> weights;
    for (auto& [name, tensor, offset] : SampleView{next_.address(0)}.tensors()) {
      const TensorInfo whole = note.whole.described != 0 ? note.whole.load(SIZE_MAX) : tensor;
      weights.push_back({std::move(name),
                         whole,
                         note.piece_start,
                         tensor.bytes(),
                         device,
                         {bucket, bucket->window->data() + offset}});
    }
    bucket->lease = std::move(next_);
    current_ = bucket;
    std::erase_if(buckets_, [](const auto& earlier) { return earlier.expired(); });
    buckets_.push_back(bucket);
    ++opened_;
    if (note.is_last != 0) {
      leave();
      ending_ = Status::finished;
    }
    return weights;
  }

  std::string name_;
  std::string socket_;
  ForkGuard fork_guard_;
  std::unique_ptr<Receiver> receiver_;
  RawLease next_;
  std::shared_ptr<Bucket> current_;
  std::vector<std::weak_ptr<Bucket>> buckets_;
  std::uint64_t opened_ = 0;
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

#pragma once

#include <baton/consumer.hpp>

namespace baton {

/// Reads the buffers of a broadcast channel, beginning with those published after it has attached,
/// or with the retained one. Dropping a sample releases it when the work on its streams has
/// finished. The rules for threads and streams are those of Consumer.
class Subscriber : public Reader {
 public:
  /// Blocks until the channel exists, and subscribes to it. Throws `timed_out` if no owner answers
  /// in time, and `channel_full` if there is no room for this peer or for the slots that `latest`
  /// reserves.
  explicit Subscriber(std::string_view name, const SubscriberOptions& options = {},
                      Timeout timeout = forever);
  /// Subscribes as the constructor does, but returns `timed_out` instead of throwing it.
  static Maybe<Subscriber> attach(std::string_view name, const SubscriberOptions& options,
                                  Timeout timeout);

  /// Blocks until a buffer is ready, and returns it. Otherwise it returns `timed_out`, `finished`,
  /// `exhausted`, `closed` or `owner_lost`.
  Maybe<Sample> receive(Stream stream, Timeout timeout = forever);
  /// Blocks until one buffer is ready, and returns up to `most`, or a status as `receive` does.
  /// With `latest`, a batch has one buffer. Throws `invalid_argument` if `most` is 0.
  Maybe<SampleBatch> receive_batch(Stream stream, std::size_t most = limits::batch,
                                   Timeout timeout = forever);

 private:
  using Reader::Reader;
};

}  // namespace baton

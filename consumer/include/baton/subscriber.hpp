#pragma once

#include <baton/consumer.hpp>

namespace baton {

/// Reads the buffers of a broadcast channel, from those published after it has attached. Dropping a
/// sample releases it, behind the work on its streams. Threads and waiting are as for Consumer.
class Subscriber : public Reader {
 public:
  /// Waits for the channel to appear. Throws `timed_out` if it does not, and `channel_full` if the
  /// slots that `latest` needs cannot be reserved.
  explicit Subscriber(std::string_view name, const SubscriberOptions& options = {},
                      Timeout timeout = forever);
  /// The same, with the timeout as a value.
  static Maybe<Subscriber> attach(std::string_view name, const SubscriberOptions& options,
                                  Timeout timeout);

  /// Gives `timed_out`, `finished`, `closed` or `owner_lost` if there is no buffer.
  Maybe<Sample> receive(Stream stream, Timeout timeout = forever);
  /// With `latest`, a batch has one buffer.
  Maybe<SampleBatch> receive_batch(Stream stream, std::size_t most = limits::batch,
                                   Timeout timeout = forever);

 private:
  using Reader::Reader;
};

}  // namespace baton

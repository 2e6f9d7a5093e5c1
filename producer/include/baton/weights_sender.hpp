#pragma once

#include <baton/weights_publisher.hpp>

namespace baton {

namespace detail {
class BucketWriter;
}

/// The options for streaming weights. None is required.
struct WeightsSenderOptions {
  Backend backend = Backend::automatic;  ///< `host`, or `cuda_vmm`, which `automatic` chooses.
  int device = 0;                        ///< The buffer's GPU, as this process numbers it.
  /// The most memory that the stream takes, beside the tensors that receivers keep. At least 4 MiB.
  std::size_t buffer_bytes = std::size_t{1} << 30;
  std::optional<DType> cast = {};  ///< As in WeightsTable.
  std::string socket = {};         ///< As in ChannelOptions.
  std::string socket_group = {};   ///< As in ChannelOptions.
};

/// Sends one version of a model's weights, a tensor at a time, through a buffer that may be much
/// smaller than the model or than one tensor. It goes at the pace of the slowest WeightsReceiver.
///
/// One thread at a time may use it. If it is destroyed before `finish`, or its process dies, the
/// receivers are told that the version is incomplete.
class WeightsSender {
 public:
  /// Creates the channel. It throws as the constructors of WeightsPublisher and WeightsTable do.
  explicit WeightsSender(std::string_view name, const WeightsSenderOptions& options = {});

  /// Blocks until `count` receivers are waiting, and returns false if the time runs out first. One
  /// that comes after the first tensor may have to wait for the next version.
  [[nodiscard]] bool wait_for_receivers(std::size_t count, Timeout timeout = forever);
  /// Copies a tensor into the buffer. With a `stream` on the buffer's GPU the copy is queued there,
  /// and the stream must outlive this object. Otherwise the source is free when it returns.
  ///
  /// Throws `timed_out` if the receivers make no room within `timeout`, `invalid_argument` as
  /// WeightsTable does, and `misuse` for a stream that is being captured. Once any call has thrown,
  /// the version cannot be finished.
  void add(const WeightSource& source, std::optional<Stream> stream = {},
           Timeout timeout = forever);
  /// Declares the version complete, blocks until every live receiver has had all of it, and closes
  /// the channel. Throws `timed_out` as `add` does.
  void finish(Timeout timeout = forever);

 private:
  /// Takes the writer away, for a call that gives it back only if it succeeds.
  std::shared_ptr<detail::BucketWriter> take_writer();

  std::shared_ptr<detail::BucketWriter> writer_;
};

}  // namespace baton

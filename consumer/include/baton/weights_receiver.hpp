#pragma once

#include <baton/tensor.hpp>
#include <baton/wait.hpp>
#include <memory>
#include <string>
#include <vector>

namespace baton {

namespace detail {
class BucketReader;
}

/// A tensor from a WeightsSender or, if that is larger than half of the buffer, one piece of it.
/// Pieces come in order.
struct ReceivedWeight {
  std::string name;       ///< The tensor's name.
  TensorInfo tensor;      ///< The type and shape of the whole tensor, which is row-major.
  std::size_t start = 0;  ///< Where this piece starts in it, in bytes.
  std::size_t bytes = 0;  ///< The size of this piece.
  int device = -1;        ///< The GPU that has it, or -1 for the host.
  /// The piece, mapped as a WeightsVersion is. It stays valid for as long as you keep the pointer,
  /// and the sender then allocates other memory in its place.
  std::shared_ptr<const std::byte> data;
};

/// Receives one version of a model's weights from a WeightsSender. If it comes too late for a
/// version's first tensor, it waits for the next sender of that name.
///
/// One thread at a time may use it. The sender waits for it until it has had the last tensor, or
/// is destroyed.
class WeightsReceiver {
 public:
  /// Makes a receiver, as the constructor of WeightsReader does. Does not block.
  explicit WeightsReceiver(std::string_view name, std::string socket = {});

  /// Blocks until more tensors are ready, and returns them in the order in which they were added.
  /// Otherwise it returns `timed_out`, `finished` once the version is complete, or `owner_lost` if
  /// the sender died or gave up, even before its first tensor. Throws `invalid_argument` for
  /// another kind of channel.
  Maybe<std::vector<ReceivedWeight>> receive(Timeout timeout = forever);

 private:
  std::shared_ptr<detail::BucketReader> reader_;
};

}  // namespace baton

#pragma once

#include <baton/stash.hpp>
#include <baton/weights_publisher.hpp>

#include "producer/weights/moves.hpp"
#include "shared/peer/lease/named_tensors.hpp"

namespace baton::detail {

/// Tensors of one device, and the table with which that device copies them all at once.
class MoveTable {
 public:
  MoveTable(std::vector<TensorMove> moves, int device);

  [[nodiscard]] std::size_t size() const { return moves_.size(); }
  /// The number of tiles that the first `moves` take.
  [[nodiscard]] std::uint32_t tiles_before(std::size_t moves) const;
  /// Runs the moves from `first` up to `end`. A GPU only queues them.
  void run(std::byte* target, std::size_t first, std::size_t end, Stream stream) const;

 private:
  std::vector<TensorMove> moves_;
  std::vector<std::uint32_t> move_of_tile_;
  int device_;
  std::optional<Stash> uploaded_;  ///< Both vectors, end to end.
};

/// The implementation of WeightsTable.
class WeightsCopy {
 public:
  WeightsCopy(std::span<const WeightSource> sources, int device, std::optional<DType> cast);

  [[nodiscard]] int device() const { return device_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] const Descriptions& descriptions() const { return descriptions_; }

  /// Queues the copies for the first `sources` if they are worth a launch. `started` counts the
  /// moves that have been queued, and the new count is returned.
  std::size_t start(std::byte* target, std::size_t started, std::size_t sources,
                    Stream stream) const;
  /// Makes the remaining copies, and waits for all.
  void finish(std::byte* target, std::size_t started, Stream stream) const;

 private:
  /// A tensor that is on another device than the weights.
  struct Visitor {
    TensorMove move;
    int device;
  };

  int device_;
  std::size_t bytes_ = 0;
  Descriptions descriptions_;
  std::optional<MoveTable> local_;
  std::vector<std::size_t> moves_before_;  ///< By source: how many of `local_` come from earlier.
  std::vector<Visitor> visitors_;
};

}  // namespace baton::detail

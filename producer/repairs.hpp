#pragma once

#include <functional>
#include <string>
#include <vector>

#include "shared/board.hpp"

namespace baton::detail {

/// The moves that the owner makes on other seats' behalf. Not thread-safe.
class Repairs {
 public:
  using FencePassed = std::function<bool(SlotWord)>;

  Repairs(const Board& board, FencePassed fence_passed)
      : board_{board}, fence_passed_{std::move(fence_passed)} {}

  /// Settles every slot that names a seat which will move none again. Jobs whose fence has passed
  /// stay done; the rest are lost, with `cause` as their message, or wait to be retried.
  void take_over(std::uint8_t seat, const std::string& cause);
  /// Lets slots out of quarantine once their culprit's seat has a new incarnation.
  void end_quarantines();
  /// Cancels queued jobs, and gives up on those that wait for a retry. Returns the former's number.
  std::size_t cancel_queued();

 private:
  [[nodiscard]] bool seize(std::uint32_t slot, SlotWord seen) const;
  void lose(std::uint32_t slot, std::uint8_t seat, const std::string& cause);
  void rest(std::uint32_t slot, SlotState lane);
  /// The slots that rest in `lane`, oldest first.
  [[nodiscard]] std::vector<std::pair<std::uint32_t, SlotWord>> resting(SlotState lane) const;

  Board board_;
  FencePassed fence_passed_;
  std::uint64_t stamp_ = 0;
};

}  // namespace baton::detail

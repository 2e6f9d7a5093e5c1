#pragma once

#include <functional>
#include <vector>

#include "shared/board.hpp"

namespace baton::detail {

/// One process's private picture of a lane, oldest ticket first. It scans and sorts while a fence
/// is still pending, so that little is left to do once it passes, and it scans again only when it
/// runs short: the cost of a job does not grow with the backlog. Not thread-safe.
class LaneReader {
 public:
  using FencePassed = std::function<bool(SlotWord)>;

  LaneReader(const Board& board, LaneId lane, FencePassed fence_passed)
      : board_{board}, lane_{lane}, fence_passed_{std::move(fence_passed)} {}

  /// Says whether a slot is ready, looking for more if fewer than `wanted` are known to be.
  bool look(std::size_t wanted);
  /// Whether the last look saw slots that wait for a fence.
  [[nodiscard]] bool fence_pending() const { return !pending_.empty(); }
  /// Claims up to `most` of the ready slots. Others may have been quicker.
  /// It leaves alone those from `avoid_first` up to `avoid_end`.
  Slots claim(std::size_t most, SlotWord held, std::uint32_t avoid_first = 0,
              std::uint32_t avoid_end = 0);
  [[nodiscard]] std::size_t ready() const { return ready_.size() - next_ready_; }

 private:
  using Entry = Board::Resting;
  /// Neighbours in `pending_` that share a fence.
  struct Group {
    std::size_t size;
    SlotWord word;
    bool passed;
  };

  void scan();
  void promote_passed();
  void skip_taken();

  Board board_;
  LaneId lane_;
  FencePassed fence_passed_;
  std::uint64_t changes_seen_ = 0;
  std::vector<Entry> pending_;
  std::vector<Group> groups_;
  std::vector<Entry> ready_;
  std::size_t next_ready_ = 0;
  std::vector<std::uint32_t> claimed_;
};

}  // namespace baton::detail

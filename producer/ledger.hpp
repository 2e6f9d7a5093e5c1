#pragma once

#include <baton/producer.hpp>
#include <mutex>

#include "shared/seat.hpp"

namespace baton::detail {

/// Accounts for every job, from its submission to its one outcome. Thread-safe.
class Ledger {
 public:
  explicit Ledger(std::shared_ptr<Seat> seat);

  /// Call before the slots are handed over.
  void note_submitted(Slots slots);
  /// Claims up to `most` jobs that have ended, and counts them. The hold may be empty.
  Hold take_ended(std::size_t most, Stream stream, Instant now);
  /// Frees the slots of the jobs that have ended, for a channel that returns no results.
  void discard_ended(Instant now);
  /// Whether the last look saw a job that only waits for its consumer's fence.
  [[nodiscard]] bool fence_pending() const { return fence_pending_.load(); }

  [[nodiscard]] std::size_t outstanding() const { return outstanding_.load(); }
  [[nodiscard]] bool has_unfinished() const;

  [[nodiscard]] std::vector<OverdueJob> overdue(Instant now) const;
  /// Counts the jobs that have become overdue since the last call. For the warden only.
  void watch_deadlines(Instant now);
  /// Whether there were any such jobs since this was last asked.
  bool take_overdue_news() { return overdue_news_.load() && overdue_news_.exchange(false); }

 private:
  [[nodiscard]] bool is_unfinished(SlotWord word) const;
  [[nodiscard]] bool is_overdue(std::uint32_t slot, Instant now) const;
  void count(const Hold& hold, Instant now);

  std::shared_ptr<Seat> seat_;
  const Layout& layout_;
  std::mutex mutex_;
  LaneReader done_;
  LaneReader lost_;
  std::atomic<bool> fence_pending_{false};
  std::atomic<std::size_t> outstanding_{0};
  std::atomic<bool> has_deadlines_{false};
  std::atomic<bool> overdue_news_{false};
  std::vector<std::uint64_t> reported_;  ///< By slot, the submission last reported as overdue.
};

}  // namespace baton::detail

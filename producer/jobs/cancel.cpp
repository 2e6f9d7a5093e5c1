#include "producer/jobs/cancel.hpp"

#include "producer/jobs/broadcast.hpp"

namespace baton::detail {

namespace {

bool cancel_job(Seat& seat, const Board::Resting& job, Instant now) {
  const Layout& layout = seat.layout();
  bool cancelled = false;
  // A lost job must go to quarantine, by way of the consumer that is told of it.
  if (layout.marks[job.slot].outcome.load() == Outcome::lost) {
    return false;
  }
  seat.rearrange(now, [&](SlotWord held, SlotWord passed) {
    cancelled = seat.board().seize(job.slot, job.word, held);
    if (cancelled) {
      layout.marks[job.slot].outcome.store(Outcome::cancelled);
      // Earlier work on the slot may still run, so its fence stays.
      const SlotWord fence = job.word.event == no_event ? passed : job.word;
      seat.board().hand_over({&job.slot, 1},
                             fence.in({SlotState::done, layout.collector_of(job.slot)}));
    }
  });
  return cancelled;
}

bool cancel_deliveries(Seat& seat, const Board::Resting& buffer, Instant now) {
  const Layout& layout = seat.layout();
  bool cancelled = false;
  for_each_subscription(layout, layout.marks[buffer.slot].readers.load(), [&](std::size_t index) {
    const SlotWord word = Board{layout, index}.word(buffer.slot);
    // While the buffer's own word is unchanged, the delivery is of this job and not of a later one.
    if (word.state == SlotState::queued && seat.board().word(buffer.slot) == buffer.word) {
      cancelled = drop_delivery(seat, index, {0, word, buffer.slot}, now, true) || cancelled;
    }
  });
  return cancelled;
}

}  // namespace

std::vector<Board::Resting> cancellable(const Seat& seat, std::uint8_t stage) {
  return seat.board().resting(
      {seat.rules().broadcast != 0 ? SlotState::published : SlotState::queued, stage});
}

bool cancel_one(Seat& seat, const Board::Resting& job, Instant now) {
  return (seat.rules().broadcast != 0 ? cancel_deliveries : cancel_job)(seat, job, now);
}

std::size_t cancel_queued(Seat& seat, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage) {
  const Instant now = Clock::now();
  std::size_t cancelled = 0;
  for (std::size_t stage = 0; stage < (every_stage ? seat.rules().stages : 1); ++stage) {
    for (const Board::Resting& job : cancellable(seat, static_cast<std::uint8_t>(stage))) {
      cancelled += chosen(job.slot) && cancel_one(seat, job, now) ? 1 : 0;
    }
  }
  return cancelled;
}

}  // namespace baton::detail

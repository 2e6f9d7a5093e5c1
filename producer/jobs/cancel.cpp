#include "producer/jobs/cancel.hpp"

#include "producer/jobs/broadcast.hpp"

namespace baton::detail {

namespace {

bool cancel_job(Peer& peer, const SlotStates::Resting& job, Instant now) {
  const Layout& layout = peer.layout();
  bool cancelled = false;
  // A lost job must go to quarantine, by way of the consumer that is told of it.
  if (layout.marks[job.slot].outcome.load() == Outcome::lost) {
    return false;
  }
  peer.rearrange(now, [&](SlotWord held, SlotWord passed) {
    cancelled = peer.states().seize(job.slot, job.word, held);
    if (cancelled) {
      layout.marks[job.slot].outcome.store(Outcome::cancelled);
      // Earlier work on the slot may still run, so its fence stays.
      const SlotWord fence = job.word.event == no_event ? passed : job.word;
      peer.states().hand_over({&job.slot, 1},
                              fence.in({SlotState::done, layout.collector_of(job.slot)}));
    }
  });
  return cancelled;
}

bool cancel_deliveries(Peer& peer, const SlotStates::Resting& buffer, Instant now) {
  const Layout& layout = peer.layout();
  bool cancelled = false;
  for_each_subscription(layout, layout.marks[buffer.slot].readers.load(), [&](std::size_t index) {
    const SlotWord word = SlotStates{layout, index}.word(buffer.slot);
    // While the buffer's own word is unchanged, the delivery is of this job and not of a later one.
    if (word.state == SlotState::queued && peer.states().word(buffer.slot) == buffer.word) {
      cancelled = drop_delivery(peer, index, {0, word, buffer.slot}, now, true) || cancelled;
    }
  });
  return cancelled;
}

}  // namespace

std::vector<SlotStates::Resting> cancellable(const Peer& peer, std::uint8_t stage) {
  return peer.states().resting(
      {peer.config().broadcast != 0 ? SlotState::published : SlotState::queued, stage});
}

bool cancel_one(Peer& peer, const SlotStates::Resting& job, Instant now) {
  return (peer.config().broadcast != 0 ? cancel_deliveries : cancel_job)(peer, job, now);
}

std::size_t cancel_queued(Peer& peer, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage) {
  const Instant now = Clock::now();
  std::size_t cancelled = 0;
  for (std::size_t stage = 0; stage < (every_stage ? peer.config().stages : 1); ++stage) {
    for (const SlotStates::Resting& job : cancellable(peer, static_cast<std::uint8_t>(stage))) {
      cancelled += chosen(job.slot) && cancel_one(peer, job, now) ? 1 : 0;
    }
  }
  return cancelled;
}

}  // namespace baton::detail

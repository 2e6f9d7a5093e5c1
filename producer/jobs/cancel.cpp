#include "producer/jobs/cancel.hpp"

namespace baton::detail {

std::size_t cancel_queued(Peer& peer, const std::function<bool(std::uint32_t)>& chosen,
                          bool every_stage) {
  const Instant now = Clock::now();
  std::size_t cancelled = 0;
  for (std::size_t stage = 0; stage < (every_stage ? peer.config().stages : 1); ++stage) {
    for (const SlotStates::Resting& job :
         peer.routing().cancellable(static_cast<std::uint8_t>(stage))) {
      cancelled += chosen(job.slot) && peer.routing().cancel(job, now) ? 1 : 0;
    }
  }
  return cancelled;
}

}  // namespace baton::detail

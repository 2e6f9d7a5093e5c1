#include "shared/peer/routing/routing.hpp"

#include "shared/peer/peer.hpp"
#include "shared/peer/routing/broadcast.hpp"
#include "shared/peer/routing/work_queue.hpp"

namespace baton::detail {

std::unique_ptr<Routing> Routing::of(Peer& peer) {
  return peer.config().broadcast != 0 ? make_broadcast(peer) : make_work_queue(peer);
}

bool is_under_way(Peer& peer, SlotWord word) {
  return word.state == SlotState::queued || word.state == SlotState::working ||
         word.state == SlotState::retrying || word.state == SlotState::repairing ||
         (word.state == SlotState::done && !peer.fences().passed(word));
}

}  // namespace baton::detail

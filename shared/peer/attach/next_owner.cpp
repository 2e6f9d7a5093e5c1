#include "shared/peer/attach/next_owner.hpp"

#include <baton/service.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/attach/connection.hpp"

namespace baton::detail {

NextOwner::NextOwner(const Peer& first, AttachRequest request)
    : name_{first.segment().name()},
      request_{std::move(request)},
      alerts_{first.alerts()},
      last_created_ns_{first.layout().header.info.created_ns} {}

bool NextOwner::exists() const {
  if (request_.notify_systemd) {
    service::alive();
  }
  const auto segment = unless_timed_out([&] { return find_segment(name_, request_.socket); });
  return segment && segment->is_open() &&
         segment->header().info.created_ns != last_created_ns_.load();
}

std::shared_ptr<Peer> NextOwner::attach() {
  auto peer = exists() ? attach_peer(name_, request_, Timeout::zero()) : nullptr;
  if (peer) {
    peer->waiting().adopt(alerts_);
    last_created_ns_.store(peer->layout().header.info.created_ns);
  }
  return peer;
}

}  // namespace baton::detail

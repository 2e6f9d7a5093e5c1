#pragma once

#include <baton/options.hpp>
#include <string_view>

#include "shared/peer/peer.hpp"

namespace baton::detail {

struct AttachRequest {
  PeerRequest request;
  Placement placement;
  bool notify_systemd;
  std::string socket;
};

template <class Options>
AttachRequest attach_request(const PeerRequest& request, const Options& options) {
  return {request, options.placement, options.notify_systemd, options.socket};
}

/// Waits for a live channel of this name, takes a peer in it and maps its pool.
/// Null if the time runs out first.
std::shared_ptr<Peer> attach_peer(std::string_view name, const AttachRequest& request,
                                  Timeout timeout);

}  // namespace baton::detail

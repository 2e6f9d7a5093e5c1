// The attaching side of admission: how a process becomes a peer of an existing channel.
#pragma once

#include <baton/options.hpp>
#include <string_view>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The role that a process asks for, and how it reaches the channel and its pool.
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

/// Waits for a live channel of this name, attaches to it and maps its pool. Returns null if the
/// time runs out first.
std::shared_ptr<Peer> attach_peer(std::string_view name, const AttachRequest& request,
                                  Timeout timeout);

}  // namespace baton::detail

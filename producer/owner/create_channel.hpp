// Creates a channel in two steps: builds it unseen, and then gives it its name.
#pragma once

#include <baton/options.hpp>
#include <string_view>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Builds a channel that nobody can see yet, and returns its owner's peer.
std::shared_ptr<Peer> create_channel(std::string_view name, const ChannelOptions& options,
                                     bool owner_produces, std::shared_ptr<Depot> depot);

/// Owns a channel's name. It holds the file lock from which peers tell that the owner is alive.
class NameClaim {
 public:
  /// Gives the segment its name, replacing one whose owner is dead. Throws `name_in_use`.
  explicit NameClaim(const Segment& segment);

 private:
  UninheritedDescriptor lock_;
};

}  // namespace baton::detail

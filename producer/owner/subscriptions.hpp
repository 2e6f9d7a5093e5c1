#pragma once

#include <array>
#include <map>

#include "producer/owner/repair/repairs.hpp"
#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The owner's private table of a broadcast's subscriptions, each of which serves one group of
/// subscribers. Not thread-safe.
class Subscriptions {
 public:
  Subscriptions(Peer& owner, Repairs& repairs)
      : owner_{owner}, layout_{owner.layout()}, repairs_{repairs} {}

  /// Adds a member to its group, which it may have to start, and returns the group's index.
  /// Throws the reason if it cannot.
  std::size_t join(const PeerRequest& request);
  /// Removes a member from its group. `read` is how many buffers the member has finished with.
  void leave(std::size_t index, const PeerRequest& request, std::uint64_t read);
  /// Gives late joiners the retained buffer, and empties the queues of groups that have ended.
  void poll(Instant now);

 private:
  /// A named group's counts, which carry over the times when it has no member.
  struct History {
    std::uint64_t first_sequence = 0;
    std::uint64_t extra = 0;  ///< Retained buffers given from before `first_sequence`, or twice.
    std::uint64_t read = 0;
    std::uint64_t missed_reported = 0;
    std::uint64_t taken_up_to = 0;
  };

  /// The current state of one subscription.
  struct Group {
    History history = {};
    std::size_t members = 0;
    std::size_t reserved = 0;
    std::uint64_t first_sequence = 0;  ///< Publishers give it every buffer from this one on.
    std::uint64_t owed_from = 0;       ///< Retained buffers before this sequence need no delivery.
  };

  [[nodiscard]] std::size_t find_place(const PeerRequest& request) const;
  void start(std::size_t index, const PeerRequest& request);
  void drop_queued(std::size_t index, Instant now);
  void deliver_retained(std::size_t index);

  Peer& owner_;
  const Layout& layout_;
  Repairs& repairs_;
  std::array<Group, limits::subscriptions> groups_{};
  std::map<std::string, History> memberless_;  ///< The named groups that have no member now.
};

}  // namespace baton::detail

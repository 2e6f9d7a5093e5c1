// Checks of what a process needs in order to use Baton.
#include <baton/admin.hpp>
#include <baton/support/fail.hpp>

#include "shared/backend/backend.hpp"
#include "shared/peer/attach/connection.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

using namespace detail;

namespace {

Connection connect_to_owner(const std::string& name, const std::string& socket) {
  if (auto connection =
          socket.empty() ? connect_by_name(name) : connect_by_socket(socket, name, Purpose::join)) {
    return *std::move(connection);
  }
  if (!socket.empty()) {
    fail(ErrorCode::invalid_argument, "no owner listens at ", printable(socket));
  }
  const auto channel = inspect(name);
  if (!channel) {
    fail(ErrorCode::invalid_argument, "there is no such channel in this /dev/shm; start its ",
         "producer; from another container, name its socket with --socket");
  }
  fail(
      ErrorCode::invalid_argument, "its owner, pid ", channel->owner.pid,
      channel->owner_alive ? ", is opening or closing it; try again" : ", is dead; start it again");
}

}  // namespace

void check_kernel() { static_cast<void>(watch_exit(this_process())); }

void check_shared_memory() {
  constexpr std::size_t bytes = std::size_t{1} << 20;
  SegmentFile::create("doctor", bytes).allocate(0, bytes);
}

// Mapping the pool meets each obstacle that a peer would: user, namespaces, versions, a hidden GPU.
// It does not attach, or a producer that waits for its first reader would begin without one.
void check_can_attach(const std::string& name, const std::string& socket) {
  const Connection connection = connect_to_owner(name, socket);
  const ChannelStatus channel = take_snapshot(*connection.segment);
  if (channel.owner.state == PeerState::stopped) {
    fail(ErrorCode::timed_out, "its owner, pid ", channel.owner.pid, ", is stopped; continue it");
  }
  static_cast<void>(open_device(*connection.segment,
                                connection.segment->layout().peers[owner_index], Placement(),
                                connection.pool));
  if (const std::size_t peers = connection.segment->layout().config().max_peers;
      channel.consumers.size() + channel.clients.size() >= peers) {
    fail(ErrorCode::channel_full, "it already has its ", peers,
         " peers; stop one, or raise the owner's max_peers");
  }
}

}  // namespace baton

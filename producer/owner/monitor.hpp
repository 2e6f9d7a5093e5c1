#pragma once

#include <thread>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// The owner's background thread: admits peers, repairs after dead ones and watches deadlines.
/// No job passes through it.
class Monitor {
 public:
  Monitor(std::shared_ptr<Peer> peer, const std::shared_ptr<OwnDepot>& depot, bool owner_produces);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  /// Waits briefly for other processes to close a cuda-ipc pool, since freeing it while they have
  /// it open is undefined. If one has not, the thread and the pool live on until the last has.
  ~Monitor();

  /// Starts and stops answering on the channel's socket, if it has one.
  void start_listening(const std::string& group);
  void stop_listening();
  /// Waits briefly for clients to map their results, which they could not ask for after the close.
  void let_clients_map_results();
  std::size_t cancel_all();

 private:
  struct State;

  std::shared_ptr<State> state_;
  std::thread thread_;
};

}  // namespace baton::detail

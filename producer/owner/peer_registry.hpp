#pragma once

#include <optional>
#include <vector>

#include "producer/jobs/result_queue.hpp"
#include "producer/owner/attach_server.hpp"
#include "producer/owner/chunk_keeper.hpp"
#include "producer/owner/subscriptions.hpp"

namespace baton::detail {

/// The owner's private table of attached processes. It admits them, asks the kernel whether they
/// are alive, and frees a peer record once its process can no longer write to the pool. Not
/// thread-safe.
class PeerRegistry {
 public:
  PeerRegistry(Peer& owner, bool owner_produces, AttachServer& attach_server, ChunkKeeper& chunks,
               Repairs& repairs, Subscriptions& subscriptions);

  /// One round: deals with the peers that have left or died, and then with requests to attach.
  void review(Instant now);
  /// Whether another process may still have the pool open.
  [[nodiscard]] bool has_importers() const;

 private:
  /// One admitted process.
  struct Entry {
    ProcessId process;
    PeerRequest request;
    AttachServer::Watch watch;
    std::size_t lane_index = 0;
    bool ended = false;  ///< Its slots have been taken over.
    /// When it was seen to have left, or to have released its lock and the driver's descriptors.
    std::optional<Instant> let_go_at = std::nullopt;
  };

  void admit(PeerIndex peer);
  /// Returns the stage or subscription for the request. Throws the reason if it is refused.
  std::size_t grant(const PeerRequest& request);
  void check(PeerIndex peer, Instant now, bool test_lock);
  /// Whether a process whose lock is free has only called exec, and is not part-way through
  /// exiting.
  [[nodiscard]] bool lives_on(PeerIndex peer) const;
  /// Whether the process or a child of it, however early that was forked, still has the driver's
  /// descriptors open.
  bool driver_is_held(PeerIndex peer);
  /// Takes over the slots of a peer that has left, faulted or died, and retires its events.
  void end(PeerIndex peer, PeerPhase state);
  /// Cancels a departed client's jobs and discards its results. Returns true once no job of it is
  /// left that could still produce a result.
  bool clear_results(PeerIndex peer, Instant now);
  /// Makes the peer record available to another process.
  void vacate(PeerIndex peer);
  [[nodiscard]] Lane& queue_of(const Entry& entry) const;
  [[nodiscard]] std::uint32_t count_producers() const;
  void publish_counts();
  void publish_ending();

  Peer& owner_;
  bool owner_produces_;
  const Layout& layout_;
  AttachServer& attach_server_;
  ChunkKeeper& chunks_;
  Repairs& repairs_;
  Subscriptions& subscriptions_;
  std::vector<std::optional<Entry>> entries_;
  std::size_t producers_gone_ = 0;
  bool one_gone_had_finished_ = false;
  Ticker lock_test_{std::chrono::milliseconds{40}};
};

}  // namespace baton::detail

#pragma once

#include <memory>
#include <optional>

#include "shared/os/fork.hpp"
#include "shared/peer/lease/leases.hpp"
#include "shared/peer/mapping.hpp"
#include "shared/peer/memory/slot_memory.hpp"
#include "shared/peer/routing/routing.hpp"
#include "shared/peer/wait/waiting.hpp"

namespace baton::detail {

/// One process's attachment to a channel. It knows who it is in the segment, and owns the parts
/// that do the work. Leases share it, so it lasts until the last of them has ended. Thread-safe.
class Peer : public std::enable_shared_from_this<Peer> {
 public:
  Peer(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device,
       std::shared_ptr<Depot> depot, PeerIndex index, Role role, bool notify_systemd);
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  /// Leaves the channel, once its GPU work has finished.
  ~Peer();

  /// Takes the descriptor whose lock tells the owner that this peer lives.
  void keep_lock(Descriptor lock) { lock_ = std::move(lock); }
  /// Tells the owner, and systemd, that this peer is at work.
  void start_serving();

  [[nodiscard]] const Mapping& mapping() const { return *mapping_; }
  [[nodiscard]] Fences& fences() const { return *fences_; }
  [[nodiscard]] Leases& leases() { return leases_; }
  [[nodiscard]] SlotMemory& memory() { return memory_; }
  [[nodiscard]] Waiting& waiting() { return waiting_; }
  /// All peers of an endpoint that reconnects have the same.
  [[nodiscard]] const std::shared_ptr<Alerts>& alerts() const { return waiting_.alerts(); }
  /// Whether the other is this endpoint's peer under an earlier owner.
  [[nodiscard]] bool succeeds(const Peer* other) const {
    return other != this && other != nullptr && other->alerts() == alerts();
  }
  [[nodiscard]] Routing& routing() const { return *routing_; }

  [[nodiscard]] const Segment& segment() const { return *segment_; }
  [[nodiscard]] const Layout& layout() const { return segment_->layout(); }
  [[nodiscard]] const ChannelConfig& config() const { return layout().config(); }
  /// The slot words that this peer moves. For a subscriber they are its subscription's.
  [[nodiscard]] const SlotStates& states() const { return states_; }
  /// The peer index: the place of its record in the segment's table of peers.
  [[nodiscard]] PeerIndex index() const { return index_; }
  [[nodiscard]] PeerRecord& record() const { return layout().peers[index_]; }
  [[nodiscard]] Role role() const { return role_; }
  /// The pipeline stage of a consumer, or the subscription of a subscriber.
  [[nodiscard]] std::uint8_t lane_index() const { return lane_index_; }
  /// The lane in which a consumer or subscriber finds its work.
  [[nodiscard]] LaneId queue() const {
    return {SlotState::queued, role_ == Role::consumer ? lane_index_ : std::uint8_t{0}};
  }
  [[nodiscard]] const ForkGuard& fork_guard() const { return fork_guard_; }
  /// Throws `invalid_argument` if the channel has no such constant.
  [[nodiscard]] Constant constant(std::string_view name) const;

 private:
  bool finish_gpu_work() noexcept;

  ForkGuard fork_guard_;
  std::shared_ptr<Segment> segment_;
  PeerIndex index_;
  Role role_;
  std::uint8_t lane_index_;
  SlotStates states_;
  Descriptor lock_;
  std::unique_ptr<Mapping> mapping_;
  std::unique_ptr<Fences> fences_;
  Leases leases_{*this};
  SlotMemory memory_{*this};
  Waiting waiting_;
  std::unique_ptr<Routing> routing_ = Routing::of(*this);
};

}  // namespace baton::detail

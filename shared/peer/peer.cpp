#include "shared/peer/peer.hpp"

#include <baton/service.hpp>
#include <baton/support/fail.hpp>

#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a departing peer waits for its own GPU work.
constexpr Timeout departure_timeout = 10s;

std::uint8_t checked_lane_index(const Layout& layout, PeerIndex peer, Role role) {
  const std::size_t lanes =
      role == Role::subscriber ? layout.subscriptions_used() : layout.config().stages;
  const std::uint32_t lane_index = layout.peers[peer].lane_index.load();
  if (lane_index >= lanes) {
    fail(ErrorCode::incompatible, "a peer's record in the segment is damaged");
  }
  return static_cast<std::uint8_t>(lane_index);
}

/// Keeps an object until the process ends, where leak checkers still see it.
void keep_until_exit(std::shared_ptr<void> object) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<void>>;
  const std::lock_guard lock{mutex};
  kept->push_back(std::move(object));
}

}  // namespace

Peer::Peer(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device,
           std::shared_ptr<Depot> depot, PeerIndex index, Role role, bool notify_systemd)
    : segment_{std::move(segment)},
      index_{index},
      role_{role},
      lane_index_{checked_lane_index(layout(), index, role)},
      states_{role == Role::subscriber ? SlotStates{layout(), lane_index_} : SlotStates{layout()}},
      mapping_{
          std::make_unique<Mapping>(*segment_, std::move(device), std::move(depot), index, role)},
      fences_{std::make_unique<Fences>(layout(), mapping_->device(), index)},
      waiting_{*this, notify_systemd} {
  mapping_->imports().start_unmapping(
      [this] { return !leases_.settle(Clock::now(), Instant::max()); });
}

Peer::~Peer() {
  step("leave");
  mapping_->imports().stop_unmapping();
  if (!finish_gpu_work()) {
    // Its kernels may still write. The lock stays held, so its slots stay quarantined, and the pool
    // stays mapped, until the process ends.
    record().state.store(PeerPhase::faulted);
    lock_.release();
    keep_until_exit(std::move(mapping_));
    keep_until_exit(segment_);
  } else if (index_ != owner_index) {
    // Close the events and the pool before telling the owner, which may then free them.
    fences_.reset();
    mapping_.reset();
    step("leave.announce");
    record().state.store(PeerPhase::left);
    // Closing would not be enough while a forked child has the descriptor.
    unlock(lock_.get(), peer_lock(index_));
  }
  segment_->header().monitor_wakeup.notify();
}

void Peer::start_serving() {
  step("peer.serve");
  auto admitted = PeerPhase::admitted;
  record().state.compare_exchange_strong(admitted, PeerPhase::serving);
  layout().header.monitor_wakeup.notify();
  if (waiting_.notifies_systemd()) {
    service::ready((role_ == Role::producer ? "serving channel " : "receiving from channel ") +
                   segment_->name());
  }
}

bool Peer::finish_gpu_work() noexcept {
  const WaitCheck suspended;
  try {
    return waiting_.flush(departure_timeout);
  } catch (const std::exception&) {
    return false;
  }
}

Constant Peer::constant(std::string_view name) const {
  fork_guard_.require_same_process();
  auto found = mapping_->find_constant(name, shared_from_this());
  if (!found) {
    fail(ErrorCode::invalid_argument, "channel \"", segment_->name(), "\" has no constant \"", name,
         "\"; its owner lists them in ChannelOptions::constants");
  }
  return std::move(*found);
}

}  // namespace baton::detail

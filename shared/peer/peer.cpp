#include "shared/peer/peer.hpp"

#include <algorithm>
#include <baton/service.hpp>
#include <baton/support/fail.hpp>

#include "shared/os/watchdog.hpp"
#include "shared/peer/wait/backoff.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a departing peer waits for its own GPU work.
constexpr Timeout departure_timeout = 10s;

std::uint8_t checked_lane_index(const Layout& layout, std::uint8_t peer, Role role) {
  const std::size_t lanes =
      role == Role::subscriber ? layout.subscriptions.size() : layout.config().stages;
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

Peer::Peer(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device, std::uint8_t index,
           Role role, bool notify_systemd)
    : segment_{std::move(segment)},
      index_{index},
      role_{role},
      lane_index_{checked_lane_index(layout(), index, role)},
      states_{role == Role::subscriber ? SlotStates{layout(), lane_index_} : SlotStates{layout()}},
      pid_{getpid()},
      notify_systemd_{notify_systemd},
      device_{std::move(device)},
      pool_{device_->pool()},
      copies_{device_->traits().copies},
      watcher_{std::make_unique<FenceWatcher>(layout(), *device_, index)},
      missed_(role == Role::subscriber ? layout().slots() : 0) {
  const std::size_t writable = role == Role::subscriber ? 0 : layout().geometry.constants_offset;
  if (writable < layout().geometry.pool_bytes) {
    device_->forbid_writes_from(writable);
  }
  if (index_ != owner_index) {
    watcher_->open(owner_index);
  }
  recorder_ = std::make_unique<FenceRecorder>(
      index_, record(), *device_,
      index_ == owner_index ? watcher_->create(index_) : watcher_->open(index_));
  if (index_ != owner_index && device_->traits().ordinal >= 0) {
    driver_lock_ = std::make_shared<DriverLock>();
    record().driver_lock.store(driver_lock_->byte());
  }
  record().pool_address.store(reinterpret_cast<std::uintptr_t>(pool_));
  record().on_gpu.store(device_->traits().ordinal >= 0 ? 1 : 0);
  record().mps.store(device_->traits().mps ? 1 : 0);
}

Peer::~Peer() {
  step("leave");
  if (!finish_gpu_work()) {
    // Its kernels may still write. The lock stays held, so its slots stay quarantined, and the pool
    // stays mapped, until the process ends.
    record().state.store(PeerPhase::faulted);
    lock_.release();
    keep_until_exit(driver_lock_);
    keep_until_exit(std::move(device_));
    keep_until_exit(segment_);
  } else if (index_ != owner_index) {
    // Closed before the owner hears of it, as the owner may then free what they refer to.
    recorder_.reset();
    watcher_.reset();
    device_.reset();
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
  if (notify_systemd_) {
    service::ready((role_ == Role::producer ? "serving channel " : "receiving from channel ") +
                   segment_->name());
  }
}

bool Peer::flush(Timeout timeout) {
  EventCount& wakeup = layout().header.peers_changed;
  for (Backoff backoff{timeout};; backoff.pause(Awaiting::fence, wakeup, wakeup.count())) {
    poll(backoff.now());
    if (!fence_pending() || backoff.expired()) {
      return !fence_pending();
    }
  }
}

bool Peer::finish_gpu_work() noexcept {
  const WaitCheck suspended;
  try {
    return flush(departure_timeout);
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<Constant> Peer::find_constant(std::string_view name) {
  const Geometry& geometry = layout().geometry;
  for (const ConstantRecord& record : layout().constants) {
    if (load_text(record.name) == name) {
      const std::size_t offset = std::min<std::size_t>(record.offset, config().constant_bytes);
      const void* memory = pool_ + geometry.constants_offset + offset;
      return Constant{{shared_from_this(), memory},
                      record.tensor.load(config().constant_bytes - offset)};
    }
  }
  return std::nullopt;
}

Constant Peer::constant(std::string_view name) {
  fork_guard_.require_same_process();
  auto found = find_constant(name);
  if (!found) {
    fail(ErrorCode::invalid_argument, "channel \"", segment_->name(), "\" has no constant \"", name,
         "\"; its owner lists them in ChannelOptions::constants");
  }
  return std::move(*found);
}

bool Peer::passed(SlotWord fence) {
  try {
    return watcher_->passed(fence);
  } catch (const Error&) {
    // A dying owner's events cannot be opened; otherwise this process's own context has failed.
    if (state_of(layout().header.info.owner) <= ProcessState::stopped) {
      guarded([] { throw; });
    }
    return false;
  }
}

LaneReader Peer::reader(const SlotStates& states, LaneId lane) {
  return {states, lane, [this](SlotWord fence) { return passed(fence); }};
}

void Peer::announce_fault(const Error& error) {
  fault_ = error;
  faulted_.store(true);
  store_text(record().message, error.what());
  record().state.store(PeerPhase::faulted);
  segment_->header().monitor_wakeup.notify();
}

void Peer::publish_load() {
  fenced_.store(recorder_->slots_pending(), std::memory_order_relaxed);
  if (const std::size_t load = leased() + recorder_->slots_pending(); load != held()) {
    record().held.store(load, std::memory_order_relaxed);
  }
}

SlotWord Peer::held_word(LeaseKind kind, Instant now) const {
  if (kind == LeaseKind::job || kind == LeaseKind::sample) {
    return SlotStates::held_by(index_, {SlotState::working, queue().address}, now);
  }
  return SlotStates::held_by(
      index_, {kind == LeaseKind::unsent ? SlotState::writing : SlotState::reading}, now);
}

RawLease Peer::lease(LeaseKind kind, Slots slots, Stream stream) {
  RawLease hold{shared_from_this(), kind, slots, stream};
  threads_.note_taken(slots, stream);
  if (copies_) {
    guarded([&] { device_->fetch(extents_of(slots)); });
  }
  return hold;
}

std::vector<Device::Extent> Peer::extents_of(Slots slots) const {
  const std::size_t stride = layout().geometry.slot_stride;
  std::vector<Device::Extent> extents;
  for (const std::uint32_t slot : slots) {
    if (extents.empty() || extents.back().offset + extents.back().bytes != slot * stride) {
      extents.push_back({slot * stride, 0});
    }
    extents.back().bytes += layout().span_of(slot) * stride;
  }
  return extents;
}

Gathered Peer::gather(const RawLease& hold, std::size_t row_bytes) {
  // Running out of memory here is no fault of the peer.
  const std::lock_guard lock{mutex_};
  return {device_->gather(hold.table(0, hold.slots().size()), row_bytes, hold.streams().front()),
          row_bytes};
}

void Peer::complete(RawLease& hold, Streams streams) {
  const Slots slots = hold.slots();
  if (const Gathered& rows = hold.gathered(); rows.memory) {
    guarded([&] {
      device_->scatter(rows.memory.get(), hold.table(0, slots.size()), rows.row_bytes, streams);
    });
  }
  if (copies_ && role_ == Role::consumer && !streams.empty()) {
    guarded([&] { device_->write_back(extents_of(slots), streams); });
  }
  give(hold, streams, [&](SlotWord fence) {
    if (!streams.empty()) {
      // The shorter of the last two, so that one slow job, such as a first launch, is ignored.
      const Timeout service = SlotStates::held_for(states_.word(slots.front()), Clock::now());
      service_time_.store(std::min(service, std::exchange(last_service_, service)));
      record().jobs.fetch_add(slots.size(), std::memory_order_relaxed);
    }
    if (role_ == Role::subscriber) {
      states_.hand_over(slots, fence.in({SlotState::done}));
    } else {
      route(slots, fence);
    }
  });
}

void Peer::route(Slots slots, SlotWord fence) {
  const auto destination = [&](std::uint32_t slot) {
    const bool goes_on =
        lane_index_ + 1U < config().stages &&
        layout().marks[slot].outcome.load(std::memory_order_relaxed) == Outcome::done;
    return goes_on ? LaneId{SlotState::queued, static_cast<std::uint8_t>(lane_index_ + 1)}
                   : LaneId{SlotState::done, layout().collector_of(slot)};
  };
  for (const std::uint32_t slot : slots) {
    layout().marks[slot].consumer_pid.store(pid_, std::memory_order_relaxed);
  }
  std::vector<std::uint32_t> sorted;
  if (!std::ranges::is_sorted(slots, {}, destination)) {
    sorted.assign(slots.begin(), slots.end());
    std::ranges::stable_sort(sorted, {}, destination);
    slots = sorted;
  }
  while (!slots.empty()) {
    const LaneId lane = destination(slots.front());
    const auto count = static_cast<std::size_t>(
        std::ranges::upper_bound(slots, lane, {}, destination) - slots.begin());
    states_.hand_over(slots.first(count), fence.in(lane));
    slots = slots.subspan(count);
  }
}

RawLease Peer::keep(const RawLease& hold) {
  fork_guard_.require_same_process();
  guarded([&] { keeper_.keep(hold.slots()); });
  return hold.twin(LeaseKind::kept);
}

void Peer::stop_keeping(RawLease& hold) {
  const auto self = shared_from_this();
  guarded([&] {
    keeper_.settle([this](SlotWord fence) { return watcher_->passed(fence); });
    keeper_.release(hold.slots(), recorder_->signal(hold.streams(), 1));
    SlotStates{layout()}.lane({SlotState::free}).wakeup.notify();
  });
  hold.clear();
}

void Peer::release(RawLease& hold, Streams streams) {
  if (hold.kind() == LeaseKind::lost_result) {
    quarantine(hold);
    return;
  }
  give(hold, streams,
       [&](SlotWord fence) { states_.hand_over(hold.slots(), fence.in({SlotState::free})); });
}

void Peer::quarantine(RawLease& hold) {
  // A lost job's memory was never handed out, so no work of ours can touch it.
  give(hold, {}, [&](SlotWord fence) {
    states_.hand_over(hold.slots(), fence.in({SlotState::quarantined}));
  });
}

void Peer::abandon(RawLease& hold) noexcept {
  // In a forked child the slots are still the parent's; after a fault they are the monitor's.
  if (!fork_guard_.same_process() || faulted_.load()) {
    hold.clear();
    return;
  }
  try {
    make_streams_usable(hold, false);
    if (hold.kind() == LeaseKind::kept) {
      stop_keeping(hold);
      return;
    }
    for (const std::uint32_t slot : role_ == Role::consumer ? hold.slots() : Slots{}) {
      if (layout().marks[slot].outcome.load() == Outcome::done) {
        JobView{{this, slot}}.fail("the consumer dropped the job without completing it");
      }
    }
    role_ == Role::producer ? release(hold, hold.streams()) : complete(hold, hold.streams());
  } catch (const std::exception&) {
    // The peer has faulted, and its next call throws the cause.
    hold.clear();
  }
}

void Peer::prepare_to_end(RawLease& hold) {
  fork_guard_.require_same_process();
  if (hold.peer() != this) {
    fail(ErrorCode::misuse, "channel \"", segment_->name(),
         "\": the lease was already handed on, or came from another producer or consumer");
  }
  make_streams_usable(hold, true);
}

void Peer::make_streams_usable(RawLease& hold, bool refuse_capture) {
  const int gpu = device_->traits().ordinal;
  if (gpu < 0) {
    return;
  }
  // The legacy stream waits for every thread's own stream. A kept slot may have a new lease by now.
  if (std::ranges::count(hold.streams(), per_thread_stream()) != 0 &&
      (hold.kind() == LeaseKind::kept || !threads_.are_this_threads(hold.slots()))) {
    hold.replace_stream(per_thread_stream(), legacy_stream());
  }
  std::vector<Stream> unusable;
  for (Stream stream : hold.streams()) {
    const Device::Capture capture = device_->capture(stream);
    if (capture == Device::Capture::active && refuse_capture) {
      fail(ErrorCode::misuse, "channel \"", segment_->name(),
           "\": a stream of this lease is being captured into a graph, so its work has not run; "
           "hand the lease on after the capture");
    }
    if (capture != Device::Capture::none) {
      unusable.push_back(stream);
    }
  }
  if (!unusable.empty()) {
    device_->wait_for_all_work();
  }
  for (Stream stream : unusable) {
    hold.replace_stream(stream, side_stream(gpu));
  }
}

bool Peer::orphaned(Instant now) {
  if (index_ != owner_index && owner_check_.due(now) && !segment_->owner_alive()) {
    orphaned_.store(true);
  }
  return orphaned_.load(std::memory_order_relaxed);
}

void Peer::poll(Instant now) {
  watcher_->close_retired();
  bool stuck = false;
  if (fence_pending() || faulted_.load(std::memory_order_relaxed)) {
    guarded([&] {
      recorder_->settle(now);
      keeper_.settle([this](SlotWord fence) { return watcher_->passed(fence); });
      stuck = notify_systemd_ && recorder_->pending_since_before(now - watchdog_period() / 4);
    });
  }
  // A loop that turns while its kernel hangs is not healthy.
  if (notify_systemd_ && !stuck) {
    service::alive();
  }
}

std::size_t batch_size(std::size_t most) {
  if (most == 0) {
    fail(ErrorCode::invalid_argument, "a batch must ask for at least one slot");
  }
  return std::min(most, limits::batch);
}

}  // namespace baton::detail

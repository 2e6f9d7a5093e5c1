#include "producer/owner/peer_registry.hpp"

#include <algorithm>
#include <baton/support/fail.hpp>
#include <map>

#include "producer/jobs/cancel.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

/// How long a dead process's kernels might still write after it has released all its descriptors.
/// The last write was measured 12 ms after a kill; see docs/architecture.md.
constexpr Timeout gpu_settle_time = std::chrono::milliseconds{250};

}  // namespace

PeerRegistry::PeerRegistry(Peer& owner, bool owner_produces, AttachServer& attach_server,
                           ChunkKeeper& chunks, Repairs& repairs, Subscriptions& subscriptions)
    : owner_{owner},
      owner_produces_{owner_produces},
      layout_{owner.layout()},
      attach_server_{attach_server},
      chunks_{chunks},
      repairs_{repairs},
      subscriptions_{subscriptions} {
  publish_counts();
}

void PeerRegistry::review(Instant now) {
  const bool test_lock = lock_test_.due(now);
  entries_.resize(std::max(entries_.size(), layout_.peers_used()));
  // Departures first, as they may make room.
  for (std::size_t peer = owner_index + 1; peer < entries_.size(); ++peer) {
    if (entries_[peer]) {
      check(static_cast<PeerIndex>(peer), now, test_lock);
    }
  }
  for (std::size_t peer = owner_index + 1; peer < entries_.size(); ++peer) {
    if (!entries_[peer] && layout_.peers[peer].state.load() != PeerPhase::vacant) {
      admit(static_cast<PeerIndex>(peer));
    }
  }
  publish_counts();
  publish_ending();
  owner_.fences().watcher().destroy_unused();
}

bool PeerRegistry::has_importers() const {
  return std::ranges::any_of(entries_, [](const std::optional<Entry>& entry) {
    return entry && !entry->let_go_at && entry->process.pid != getpid();
  });
}

void PeerRegistry::admit(PeerIndex peer) {
  PeerRecord& record = layout_.peers[peer];
  auto requested = PeerPhase::requested;
  if (record.state.load() != requested) {
    // The process gave up, or was refused, before it got an entry. Free its peer record once it has
    // released the lock.
    if (!owner_.segment().file().is_locked(peer_lock(peer))) {
      vacate(peer);
    }
    return;
  }
  if (layout_.header.phase.load() == Phase::closed) {
    return;
  }
  auto answer = PeerPhase::admitted;
  try {
    Entry entry{record.process, record.request, attach_server_.watch(record.process)};
    owner_.fences().watcher().create(peer);
    entry.lane_index = grant(entry.request);
    record.lane_index.store(static_cast<std::uint32_t>(entry.lane_index));
    record.finished.store(0);
    record.jobs.store(0);
    record.overdue.store(0);
    store_text(record.message, "");
    entries_[peer] = std::move(entry);
    publish_counts();
    publish_ending();
  } catch (const Error& error) {
    owner_.fences().watcher().retire(peer);
    record.refusal_code = error.code();
    store_text(record.message, error.what());
    answer = PeerPhase::refused;
  }
  step("admit");
  record.state.compare_exchange_strong(requested, answer);
  layout_.header.peers_changed.notify();
}

std::size_t PeerRegistry::grant(const PeerRequest& request) {
  const ChannelConfig& config = layout_.config();
  if (request.role == Role::producer) {
    if (count_producers() >= config.max_producers) {
      fail(ErrorCode::channel_full, "it has ", config.max_producers,
           " already; raise the owner's max_producers");
    }
    return 0;
  }
  owner_.routing().require_reader(request.role);
  if (request.stage >= config.stages) {
    fail(ErrorCode::invalid_argument, "it has no stage ", request.stage, ", only 0 to ",
         config.stages - 1);
  }
  return request.role == Role::subscriber ? subscriptions_.join(request) : request.stage;
}

void PeerRegistry::check(PeerIndex peer, Instant now, bool test_lock) {
  Entry& entry = entries_[peer].value();
  const bool exited = entry.watch.exit.exited();
  // The lock is free before the exit only after an exec, or part-way through exiting.
  const bool unlocked =
      (test_lock || entry.ended || exited) && !owner_.segment().file().is_locked(peer_lock(peer));
  // Read last: a process announces that it has left before it unlocks or exits.
  const PeerPhase state = layout_.peers[peer].state.load();
  const bool left = state == PeerPhase::left;
  if (!entry.ended && (exited || unlocked || left || state == PeerPhase::faulted)) {
    end(peer, state);
    entry.ended = true;
  }
  // A dying process's kernels keep running until it has closed the driver's descriptors, and so has
  // every forked child that inherited them or the lock.
  if (!entry.let_go_at &&
      (left || (unlocked && (exited || lives_on(peer)) && !driver_is_held(peer)))) {
    entry.let_go_at = now;
  }
  const bool cleared =
      entry.ended && (entry.request.role != Role::producer || clear_results(peer, now));
  const Timeout settle_time = layout_.peers[peer].gpu_tag.load() != 0 ? gpu_settle_time : Timeout{};
  if (entry.let_go_at && (left || now - *entry.let_go_at >= settle_time)) {
    // A new incarnation ends the quarantine of this peer's slots. That does not wait for `cleared`,
    // as a stuck consumer may still have one of the peer's jobs.
    step("harmless");
    layout_.peers[peer].incarnation.fetch_add(1);
    clear_keeps_of_peer(layout_, peer);
    layout_.peers[peer].chunks.clear();
    if (cleared) {
      vacate(peer);
    }
  }
}

bool PeerRegistry::lives_on(PeerIndex peer) const {
  const ProcessState state = state_of(entries_[peer].value().process);
  // For a hidden process, an exec cannot be told from an exit. That matters only if it uses a GPU.
  return state == ProcessState::hidden ? layout_.peers[peer].gpu_tag.load() == 0
                                       : state <= ProcessState::stopped;
}

bool PeerRegistry::driver_is_held(PeerIndex peer) {
  const std::uint64_t byte = layout_.peers[peer].driver_lock.load();
  Descriptor& driver = entries_[peer].value().watch.driver;
  if (byte != 0 && !driver) {
    driver = open_driver_device();
    if (!driver && (errno == EMFILE || errno == ENFILE)) {
      return true;  // It cannot be asked yet.
    }
  }
  return is_driver_locked(driver, byte);
}

void PeerRegistry::end(PeerIndex peer, PeerPhase state) {
  PeerRecord& record = layout_.peers[peer];
  const Entry& entry = entries_[peer].value();
  const Role role = entry.request.role;
  if (state != PeerPhase::left && state != PeerPhase::faulted) {
    record.state.store(PeerPhase::dead);
  }
  const auto pid = entry.process.pid;
  const std::string fault = state == PeerPhase::faulted ? load_text(record.message) : "";
  repairs_.take_over(peer, role,
                     state != PeerPhase::faulted
                         ? concat("consumer ", pid, " died")
                         : concat("the GPU work of consumer ", pid,
                                  fault.empty() ? " faulted or hung" : " faulted: ", fault));
  owner_.fences().watcher().retire(peer);
  chunks_.seal_chunks_of(peer);
  record.held.store(0);
  record.waiting.store(0);
  if (role == Role::producer) {
    ++producers_gone_;
    one_gone_had_finished_ = one_gone_had_finished_ || record.finished.load() != 0;
    return;
  }
  layout_.header.consumers_lost.fetch_add(state == PeerPhase::left ? 0 : 1);
  Lane& lane = queue_of(entry);
  for (auto* duty : {&lane.last_peer, &lane.standby_peer}) {
    std::uint32_t holder = peer;
    duty->compare_exchange_strong(holder, 0);
  }
  lane.wakeup.notify();
  lane.idle_wakeup.notify();
  if (role == Role::subscriber) {
    subscriptions_.leave(entry.lane_index, entry.request, record.jobs.load());
  }
}

bool PeerRegistry::clear_results(PeerIndex peer, Instant now) {
  if (layout_.config().results == 0) {
    // Its jobs stay queued. Disown them, or they would count as jobs of the next producer that gets
    // this peer index.
    for (SlotMarks& marks : layout_.marks.first(layout_.slots())) {
      PeerIndex origin = peer;
      marks.origin.compare_exchange_strong(origin, monitor_index);
    }
    return true;
  }
  const auto is_its_own = [&](std::uint32_t slot) {
    return layout_.marks[slot].origin.load() == peer;
  };
  cancel_queued(owner_, is_its_own);
  ResultQueue{owner_, peer, false}.discard(now);
  for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
    const SlotState state = owner_.states().word(slot).state;
    const bool on_its_way = state == SlotState::retrying || state == SlotState::working ||
                            (is_resting(state) && state >= SlotState::queued);
    if (on_its_way && is_its_own(slot)) {
      return false;
    }
  }
  return true;
}

void PeerRegistry::vacate(PeerIndex peer) {
  entries_[peer].reset();
  PeerRecord& record = layout_.peers[peer];
  std::ranges::fill(record.imports, 0);
  record.gpu_tag.store(0);
  record.driver_lock.store(0);
  record.pool_address.store(0);
  step("vacate");
  record.state.store(PeerPhase::vacant);
  layout_.header.peers_changed.notify();
}

Lane& PeerRegistry::queue_of(const Entry& entry) const {
  return entry.request.role == Role::subscriber
             ? SlotStates{layout_, entry.lane_index}.lane({SlotState::queued})
             : owner_.states().lane(
                   {SlotState::queued, static_cast<std::uint8_t>(entry.lane_index)});
}

std::uint32_t PeerRegistry::count_producers() const {
  return (owner_produces_ ? 1 : 0) +
         static_cast<std::uint32_t>(std::ranges::count_if(entries_, [](const auto& entry) {
           return entry && !entry->ended && entry->request.role == Role::producer;
         }));
}

void PeerRegistry::publish_counts() {
  std::map<Lane*, std::uint32_t> by_lane;
  std::uint32_t consumers = 0;
  for (std::size_t peer = 0; peer < entries_.size(); ++peer) {
    if (const auto& entry = entries_[peer]; entry && entry->request.role != Role::producer) {
      const std::uint32_t serving = layout_.peers[peer].state.load() == PeerPhase::serving ? 1 : 0;
      by_lane[&queue_of(*entry)] += serving;
      consumers += serving;
    }
  }
  for (const auto& [lane, count] : by_lane) {
    lane->consumers.store(count);
  }
  Header& header = layout_.header;
  const std::uint32_t producers = count_producers();
  if (header.consumers.load() != consumers || header.producers.load() != producers) {
    header.consumers.store(consumers);
    header.producers.store(producers);
    header.peers_changed.notify();
  }
}

void PeerRegistry::publish_ending() {
  std::size_t finished = owner_produces_ ? owner_.record().finished.load() : 0;
  for (std::size_t peer = 0; peer < entries_.size(); ++peer) {
    finished += entries_[peer] && !entries_[peer]->ended ? layout_.peers[peer].finished.load() : 0;
  }
  // The stream of jobs ends only if a producer has called `finish`. Leaving or dying is not enough,
  // as a server's clients do that all the time.
  const bool ended = finished == count_producers() && (finished != 0 || one_gone_had_finished_) &&
                     finished + producers_gone_ >= layout_.config().expected_producers;
  SmallCounter& endings = layout_.header.endings;
  if (ended != (endings.load() % 2 == 1)) {
    one_gone_had_finished_ = ended && one_gone_had_finished_;
    endings.fetch_add(1);
    wake_all(layout_);
  }
}

}  // namespace baton::detail

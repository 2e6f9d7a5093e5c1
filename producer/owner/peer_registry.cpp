#include "producer/owner/peer_registry.hpp"

#include <algorithm>
#include <map>

#include "producer/jobs/cancel.hpp"
#include "shared/protocol/keeps.hpp"
#include "shared/util/fail.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

/// How long after a dead process has let go of everything its kernels might still write. The last
/// write was measured 12 ms after a kill; see docs/architecture.md.
constexpr Timeout gpu_settle_time = std::chrono::milliseconds{250};

}  // namespace

Roster::Roster(Seat& owner, bool owner_produces, Door& door, Repairs& repairs,
               Subscriptions& subscriptions)
    : owner_{owner},
      owner_produces_{owner_produces},
      layout_{owner.layout()},
      door_{door},
      repairs_{repairs},
      subscriptions_{subscriptions},
      tenants_(layout_.seats.size()) {
  publish_counts();
}

void Roster::review(Instant now) {
  const bool test_lock = lock_test_.due(now);
  // Departures first, as they may make room.
  for (std::size_t seat = owner_seat + 1; seat < tenants_.size(); ++seat) {
    if (tenants_[seat]) {
      check(static_cast<std::uint8_t>(seat), now, test_lock);
    }
  }
  for (std::size_t seat = owner_seat + 1; seat < tenants_.size(); ++seat) {
    if (!tenants_[seat] && layout_.seats[seat].state.load() != SeatState::vacant) {
      admit(static_cast<std::uint8_t>(seat));
    }
  }
  publish_counts();
  publish_ending();
  owner_.fences().destroy_unused();
}

bool Roster::has_importers() const {
  return std::ranges::any_of(tenants_, [](const std::optional<Tenant>& tenant) {
    return tenant && !tenant->let_go_at && tenant->process.pid != getpid();
  });
}

void Roster::admit(std::uint8_t seat) {
  SeatRecord& record = layout_.seats[seat];
  auto requested = SeatState::requested;
  if (record.state.load() != requested) {
    // It gave up, or was refused, before it had a place here.
    if (!owner_.segment().file().is_locked(seat_lock(seat))) {
      vacate(seat);
    }
    return;
  }
  if (layout_.header.phase.load() == Phase::closed) {
    return;
  }
  auto answer = SeatState::admitted;
  try {
    Tenant tenant{record.process, record.request, door_.watch(record.process)};
    owner_.fences().create(seat);
    tenant.place = grant(tenant.request);
    record.place.store(static_cast<std::uint32_t>(tenant.place));
    record.finished.store(0);
    record.jobs.store(0);
    record.overdue.store(0);
    store_text(record.message, "");
    tenants_[seat] = std::move(tenant);
    layout_.header.seats_used.store(std::max(layout_.header.seats_used.load(), seat + 1U));
    publish_counts();
    publish_ending();
  } catch (const Error& error) {
    owner_.fences().retire(seat);
    record.refusal_code = error.code();
    store_text(record.message, error.what());
    answer = SeatState::refused;
  }
  step("admit");
  record.state.compare_exchange_strong(requested, answer);
  layout_.header.roster_bell.ring();
}

std::size_t Roster::grant(const SeatRequest& request) {
  const Rules& rules = layout_.rules();
  if (request.role == Role::producer) {
    if (count_producers() >= rules.max_producers) {
      fail(ErrorCode::channel_full, "it has ", rules.max_producers,
           " already; raise the owner's max_producers");
    }
    return 0;
  }
  if ((request.role == Role::subscriber) != (rules.broadcast != 0) ||
      request.role > Role::subscriber) {
    fail(ErrorCode::invalid_argument, rules.broadcast != 0
                                          ? "it is a broadcast; attach a subscriber"
                                          : "it is no broadcast; attach a consumer");
  }
  if (request.stage >= rules.stages) {
    fail(ErrorCode::invalid_argument, "it has no stage ", request.stage, ", only 0 to ",
         rules.stages - 1);
  }
  return request.role == Role::subscriber ? subscriptions_.join(request) : request.stage;
}

void Roster::check(std::uint8_t seat, Instant now, bool test_lock) {
  Tenant& tenant = tenants_[seat].value();
  const bool exited = tenant.watch.exit.exited();
  // The lock is free before the exit only after an exec, or part-way through exiting.
  const bool unlocked =
      (test_lock || tenant.ended || exited) && !owner_.segment().file().is_locked(seat_lock(seat));
  // Read last: a process announces that it has left before it unlocks or exits.
  const SeatState state = layout_.seats[seat].state.load();
  const bool left = state == SeatState::left;
  if (!tenant.ended && (exited || unlocked || left || state == SeatState::faulted)) {
    end(seat, state);
    tenant.ended = true;
  }
  // A dying process's kernels run on until it, and every forked child that shares the lock and the
  // driver's descriptors, has released them all.
  if (!tenant.let_go_at &&
      (left || (unlocked && (exited || lives_on(seat)) && !driver_is_held(seat)))) {
    tenant.let_go_at = now;
  }
  const bool cleared =
      tenant.ended && (tenant.request.role != Role::producer || clear_results(seat, now));
  const Timeout settle_time = layout_.seats[seat].on_gpu.load() != 0 ? gpu_settle_time : Timeout{};
  if (tenant.let_go_at && (left || now - *tenant.let_go_at >= settle_time)) {
    // This ends its slots' quarantine, even while a stuck consumer has one of its jobs.
    step("harmless");
    layout_.seats[seat].incarnation.fetch_add(1);
    clear_keeps_of_seat(layout_, seat);
    if (cleared) {
      vacate(seat);
    }
  }
}

bool Roster::lives_on(std::uint8_t seat) const {
  const ProcessState state = state_of(tenants_[seat].value().process);
  // Of a hidden one that cannot be told, which matters only if it has kernels.
  return state == ProcessState::hidden ? layout_.seats[seat].on_gpu.load() == 0
                                       : state <= ProcessState::stopped;
}

bool Roster::driver_is_held(std::uint8_t seat) {
  const std::uint64_t byte = layout_.seats[seat].driver_lock.load();
  Descriptor& driver = tenants_[seat].value().watch.driver;
  if (byte != 0 && !driver) {
    driver = open_driver_device();
  }
  return is_driver_locked(driver, byte);
}

void Roster::end(std::uint8_t seat, SeatState state) {
  SeatRecord& record = layout_.seats[seat];
  const Tenant& tenant = tenants_[seat].value();
  const Role role = tenant.request.role;
  if (state != SeatState::left && state != SeatState::faulted) {
    record.state.store(SeatState::dead);
  }
  const auto pid = tenant.process.pid;
  const std::string fault = state == SeatState::faulted ? load_text(record.message) : "";
  repairs_.take_over(seat, role,
                     state != SeatState::faulted
                         ? concat("consumer ", pid, " died")
                         : concat("the GPU work of consumer ", pid,
                                  fault.empty() ? " faulted or hung" : " faulted: ", fault));
  owner_.fences().retire(seat);
  record.held.store(0);
  record.waiting.store(0);
  if (role == Role::producer) {
    ++producers_gone_;
    one_gone_had_finished_ = one_gone_had_finished_ || record.finished.load() != 0;
    return;
  }
  layout_.header.consumers_lost.fetch_add(state == SeatState::left ? 0 : 1);
  Lane& lane = queue_of(tenant);
  for (auto* duty : {&lane.last_seat, &lane.standby_seat}) {
    std::uint32_t holder = seat;
    duty->compare_exchange_strong(holder, 0);
  }
  lane.bell.ring();
  lane.reserve_bell.ring();
  if (role == Role::subscriber) {
    subscriptions_.leave(tenant.place, tenant.request, record.jobs.load());
  }
}

bool Roster::clear_results(std::uint8_t seat, Instant now) {
  if (layout_.rules().results == 0) {
    // Its jobs stay, and must not count as those of the seat's next producer.
    for (SlotMarks& marks : layout_.marks) {
      std::uint8_t origin = seat;
      marks.origin.compare_exchange_strong(origin, warden_seat);
    }
    return true;
  }
  const auto is_its_own = [&](std::uint32_t slot) {
    return layout_.marks[slot].origin.load() == seat;
  };
  cancel_queued(owner_, is_its_own);
  Inbox{owner_, seat, false}.discard(now);
  for (std::uint32_t slot = 0; slot < layout_.slots(); ++slot) {
    const SlotState state = owner_.board().word(slot).state;
    const bool on_its_way = state == SlotState::retrying || state == SlotState::working ||
                            (is_resting(state) && state >= SlotState::queued);
    if (on_its_way && is_its_own(slot)) {
      return false;
    }
  }
  return true;
}

void Roster::vacate(std::uint8_t seat) {
  tenants_[seat].reset();
  SeatRecord& record = layout_.seats[seat];
  std::ranges::fill(record.imports, 0);
  record.on_gpu.store(0);
  record.driver_lock.store(0);
  record.pool_address.store(0);
  step("vacate");
  record.state.store(SeatState::vacant);
  layout_.header.roster_bell.ring();
}

Lane& Roster::queue_of(const Tenant& tenant) const {
  return tenant.request.role == Role::subscriber
             ? Board{layout_, tenant.place}.lane({SlotState::queued})
             : owner_.board().lane({SlotState::queued, static_cast<std::uint8_t>(tenant.place)});
}

std::uint32_t Roster::count_producers() const {
  return (owner_produces_ ? 1 : 0) +
         static_cast<std::uint32_t>(std::ranges::count_if(tenants_, [](const auto& tenant) {
           return tenant && !tenant->ended && tenant->request.role == Role::producer;
         }));
}

void Roster::publish_counts() {
  std::map<Lane*, std::uint32_t> by_lane;
  std::uint32_t consumers = 0;
  for (std::size_t seat = 0; seat < tenants_.size(); ++seat) {
    if (const auto& tenant = tenants_[seat]; tenant && tenant->request.role != Role::producer) {
      const std::uint32_t serving = layout_.seats[seat].state.load() == SeatState::serving ? 1 : 0;
      by_lane[&queue_of(*tenant)] += serving;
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
    header.roster_bell.ring();
  }
}

void Roster::publish_ending() {
  std::size_t finished = owner_produces_ ? owner_.record().finished.load() : 0;
  for (std::size_t seat = 0; seat < tenants_.size(); ++seat) {
    finished += tenants_[seat] && !tenants_[seat]->ended ? layout_.seats[seat].finished.load() : 0;
  }
  // Producers that only leave or die end nothing: a server's clients do that all the time.
  const bool ended = finished == count_producers() && (finished != 0 || one_gone_had_finished_) &&
                     finished + producers_gone_ >= layout_.rules().expected_producers;
  SmallCounter& endings = layout_.header.endings;
  if (ended != (endings.load() % 2 == 1)) {
    one_gone_had_finished_ = ended && one_gone_had_finished_;
    endings.fetch_add(1);
    ring_every_bell(layout_);
  }
}

}  // namespace baton::detail

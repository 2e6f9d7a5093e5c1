#include "producer/roster.hpp"

#include <algorithm>

#include "shared/fail.hpp"
#include "shared/step.hpp"

namespace baton::detail {

Roster::Roster(Seat& owner, Repairs& repairs)
    : owner_{owner}, layout_{owner.layout()}, repairs_{repairs}, tenants_(layout_.seats.size()) {}

void Roster::review(Instant now) {
  const bool test_lock = lock_test_.due(now);
  std::uint32_t serving = 0;
  for (std::size_t index = owner_seat + 1; index < tenants_.size(); ++index) {
    const auto seat = static_cast<std::uint8_t>(index);
    if (tenants_[seat]) {
      check(seat, now, test_lock);
    } else if (layout_.seats[seat].state.load() != SeatState::vacant) {
      admit(seat);
    }
    serving += layout_.seats[seat].state.load() == SeatState::serving ? 1 : 0;
  }
  if (layout_.header.consumers.exchange(serving) != serving) {
    layout_.header.roster_bell.ring();
  }
  std::erase_if(departed_, [](const Tenant& tenant) {
    const bool exited = tenant.exit.exited();
    if (exited) {
      remove_driver_files(tenant.process.pid);
    }
    return exited;
  });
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
  if (layout_.header.closed.load() != 0) {
    return;
  }
  auto answer = SeatState::admitted;
  try {
    Tenant tenant{record.process, ExitWatch{record.process}};
    owner_.fences().create(seat);
    tenants_[seat] = std::move(tenant);
    record.jobs.store(0);
    layout_.header.seats_used.store(std::max(layout_.header.seats_used.load(), seat + 1U));
  } catch (const Error& error) {
    store_text(record.refusal, error.what());
    answer = SeatState::refused;
  }
  step("admit");
  record.state.compare_exchange_strong(requested, answer);
  layout_.header.roster_bell.ring();
}

void Roster::check(std::uint8_t seat, Instant now, bool test_lock) {
  Tenant& tenant = *tenants_[seat];
  const bool exited = tenant.exit.exited();
  // The lock is free before the exit only after an exec, or part-way through exiting.
  const bool unlocked =
      (test_lock || tenant.ended || exited) && !owner_.segment().file().is_locked(seat_lock(seat));
  // Read last: a process announces that it has left before it unlocks or exits.
  const SeatState state = layout_.seats[seat].state.load();
  if (!tenant.ended &&
      (exited || unlocked || state == SeatState::left || state == SeatState::faulted)) {
    end(seat, state);
    tenant.ended = true;
  }
  if (state == SeatState::left) {
    vacate(seat);
    return;
  }
  // A dying process's kernels run on until it, and every forked child that shares the lock and the
  // driver's descriptors, has released them all.
  if (!tenant.let_go_at && unlocked &&
      (exited || state_of(tenant.process) <= ProcessState::stopped)) {
    tenant.let_go_at = now;
  }
  if (tenant.let_go_at && now - *tenant.let_go_at >= owner_.device().traits().settle_time) {
    vacate(seat);
  }
}

void Roster::end(std::uint8_t seat, SeatState state) {
  SeatRecord& record = layout_.seats[seat];
  if (state != SeatState::left) {
    layout_.header.consumers_lost.fetch_add(1);
    if (state != SeatState::faulted) {
      record.state.store(SeatState::dead);
    }
  }
  const auto pid = tenants_[seat]->process.pid;
  repairs_.take_over(seat, state == SeatState::faulted
                               ? concat("the GPU work of consumer ", pid, " faulted or hung")
                               : concat("consumer ", pid, " died"));
  owner_.fences().retire(seat);
  record.held.store(0);
  record.waiting.store(0);
  Lane& lane = owner_.board().lane(SlotState::queued);
  for (auto* role : {&lane.last_seat, &lane.standby_seat}) {
    std::uint32_t holder = seat;
    role->compare_exchange_strong(holder, 0);
  }
  lane.bell.ring();
  lane.reserve_bell.ring();
}

void Roster::vacate(std::uint8_t seat) {
  if (auto tenant = std::exchange(tenants_[seat], std::nullopt);
      tenant && owner_.segment().backend() == Backend::cuda_ipc &&
      std::ranges::count(departed_, tenant->process, &Tenant::process) == 0) {
    departed_.push_back(std::move(*tenant));
  }
  SeatRecord& record = layout_.seats[seat];
  step("vacate");
  record.incarnation.fetch_add(1);
  record.state.store(SeatState::vacant);
  layout_.header.roster_bell.ring();
}

}  // namespace baton::detail

#include "producer/owner/monitor.hpp"

#include <csignal>

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/broadcast.hpp"
#include "producer/jobs/cancel.hpp"
#include "producer/owner/peer_registry.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr Timeout round_period = 10ms;
constexpr Timeout importers_grace = 1s;

/// Signals are the application's, so they must go to its threads.
template <class Function>
std::thread start_without_signals(Function function) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  const std::shared_ptr<sigset_t> restore{
      &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); }};
  return std::thread{std::move(function)};
}

}  // namespace

struct Warden::Duties {
  Duties(std::shared_ptr<Seat> owner, bool produces)
      : seat{std::move(owner)},
        owner_produces{produces},
        layout{seat->layout()},
        repairs{layout, [this](SlotWord fence) { return passed(fence); }},
        subscriptions{*seat, repairs},
        roster{*seat, owner_produces, door, repairs, subscriptions},
        unwanted{*seat, owner_seat, false},
        reported(layout.slots()) {}

  [[nodiscard]] bool passed(SlotWord fence) const {
    try {
      return seat->fences().passed(fence);
    } catch (const Error&) {
      return false;
    }
  }

  void make_round() {
    const std::lock_guard lock{mutex};
    const Instant now = Clock::now();
    door.attend(now);
    roster.review(now);
    if (!owner_produces) {
      // There is no other work loop to feed the watchdog.
      seat->tend(now);
    }
    repairs.end_quarantines();
    subscriptions.tend(now);
    if (layout.header.phase.load() == Phase::closed) {
      cancel_all();
    } else if (layout.header.has_expiries.load() != 0) {
      cancel_queued(
          *seat,
          [&](std::uint32_t slot) {
            return has_outlived(layout.records[slot], layout.records[slot].expiry_ns, now);
          },
          true);
    }
    if (layout.header.has_deadlines.load() != 0) {
      report_overdue(now);
    }
    if (layout.rules().results == 0) {
      unwanted.discard(now);
    }
    reclaimer.reclaim(now);
  }

  std::size_t cancel_all() {
    repairs.give_up_retries();
    return cancel_queued(*seat, [](std::uint32_t) { return true; }, true);
  }

  void report_overdue(Instant now) {
    for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
      const std::uint64_t job = layout.records[slot].sequence.load() + 1;
      if (reported[slot] != job && is_overdue(*seat, slot, now)) {
        reported[slot] = job;
        const std::uint8_t collector = layout.collector_of(slot);
        layout.header.overdue.fetch_add(1);
        layout.seats[collector].overdue.store(1);
        seat->board().lane({SlotState::done, collector}).bell.ring();
      }
    }
  }

  bool pool_in_use() {
    const std::lock_guard lock{mutex};
    return seat->segment().backend() == Backend::cuda_ipc && roster.has_importers();
  }

  void run() {
    Bell& bell = seat->layout().header.warden_bell;
    for (;;) {
      const std::uint32_t rings = bell.rings();
      const bool last_round = dismissed.load() && !pool_in_use();
      try {
        make_round();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // Either the owner's context has faulted, which its own calls report, or the process is
        // short of descriptors or memory, and the next round tries again.
      }
      if (last_round) {
        return;
      }
      bell.sleep(rings, round_period);
    }
  }

  std::shared_ptr<Seat> seat;
  bool owner_produces;
  const Layout& layout;
  std::mutex mutex;
  Door door{*seat};
  Repairs repairs;
  Subscriptions subscriptions;
  Roster roster;
  Inbox unwanted;
  Reclaimer reclaimer{*seat};
  std::vector<std::uint64_t> reported;  ///< By slot, one past the sequence last reported overdue.
  std::atomic<bool> dismissed{false};
};

Warden::Warden(std::shared_ptr<Seat> seat, bool owner_produces)
    : duties_{std::make_shared<Duties>(std::move(seat), owner_produces)},
      thread_{start_without_signals([duties = duties_] { duties->run(); })} {}

Warden::~Warden() {
  keep_trying([&] { return !duties_->pool_in_use(); }, importers_grace);
  duties_->dismissed.store(true);
  duties_->seat->layout().header.warden_bell.ring();
  if (duties_->pool_in_use()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Warden::open_door(const std::string& group) {
  const std::lock_guard lock{duties_->mutex};
  duties_->door.open(group);
}

void Warden::close_door() {
  const std::lock_guard lock{duties_->mutex};
  duties_->door.close();
}

std::size_t Warden::cancel_all() {
  const std::lock_guard lock{duties_->mutex};
  return duties_->cancel_all();
}

}  // namespace baton::detail

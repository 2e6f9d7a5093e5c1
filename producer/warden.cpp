#include "producer/warden.hpp"

#include <csignal>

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
  Duties(std::shared_ptr<Seat> owner, std::shared_ptr<Ledger> jobs, bool keep_results)
      : seat{std::move(owner)},
        ledger{std::move(jobs)},
        results{keep_results},
        repairs{seat->board(), [this](SlotWord fence) { return passed(fence); }},
        roster{*seat, repairs} {}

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
    roster.review(now);
    if (seat->layout().header.closed.load() != 0) {
      repairs.cancel_queued();
    }
    repairs.end_quarantines();
    ledger->watch_deadlines(now);
    if (!results) {
      ledger->discard_ended(now);
    }
  }

  bool pool_in_use() {
    const std::lock_guard lock{mutex};
    return seat->segment().backend() != Backend::host && roster.has_importers();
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
  std::shared_ptr<Ledger> ledger;
  bool results;
  std::mutex mutex;
  Repairs repairs;
  Roster roster;
  std::atomic<bool> dismissed{false};
};

Warden::Warden(std::shared_ptr<Seat> seat, std::shared_ptr<Ledger> ledger, bool results)
    : duties_{std::make_shared<Duties>(std::move(seat), std::move(ledger), results)},
      thread_{start_without_signals([duties = duties_] { duties->run(); })} {}

Warden::~Warden() {
  const Instant deadline = deadline_after(importers_grace);
  while (duties_->pool_in_use() && Clock::now() < deadline) {
    std::this_thread::sleep_for(1ms);
  }
  duties_->dismissed.store(true);
  duties_->seat->layout().header.warden_bell.ring();
  if (duties_->pool_in_use()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

std::size_t Warden::cancel_queued() {
  const std::lock_guard lock{duties_->mutex};
  return duties_->repairs.cancel_queued();
}

}  // namespace baton::detail

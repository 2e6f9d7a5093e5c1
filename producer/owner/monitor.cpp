#include "producer/owner/monitor.hpp"

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/cancel.hpp"
#include "producer/jobs/reclaimer.hpp"
#include "producer/owner/peer_registry.hpp"
#include "producer/owner/slot_supply.hpp"
#include "shared/os/thread.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr Timeout round_period = 10ms;
constexpr Timeout importers_grace = 1s;

}  // namespace

struct Monitor::State {
  State(std::shared_ptr<Peer> owner, const std::shared_ptr<OwnDepot>& depot, bool produces)
      : peer{std::move(owner)},
        owner_produces{produces},
        layout{peer->layout()},
        attach_server{*peer, *depot},
        chunks{*peer, depot},
        repairs{layout, [this](SlotWord fence) { return passed(fence); }},
        subscriptions{*peer, repairs},
        registry{*peer, owner_produces, attach_server, chunks, repairs, subscriptions},
        unwanted{*peer, owner_index, false},
        reported{layout.most_slots()} {}

  [[nodiscard]] bool passed(SlotWord fence) const {
    try {
      return peer->fences().watcher().passed(fence);
    } catch (const Error&) {
      return false;
    }
  }

  void run_once() {
    const std::lock_guard lock{mutex};
    const Instant now = Clock::now();
    attach_server.poll(now);
    registry.review(now);
    if (!owner_produces) {
      // An owner that does not produce has no work loop, so the monitor feeds the watchdog.
      peer->waiting().poll(now);
    }
    repairs.end_quarantines();
    subscriptions.poll(now);
    if (layout.header.phase.load() == Phase::closed) {
      cancel_all();
    } else if (layout.header.has_expiries.load() != 0) {
      cancel_queued(
          *peer,
          [&](std::uint32_t slot) {
            return has_outlived(layout.records[slot], layout.records[slot].expiry_ns, now);
          },
          true);
    }
    if (layout.header.has_deadlines.load() != 0) {
      report_overdue(now);
    }
    if (layout.config().results == 0) {
      unwanted.discard(now);
    }
    reclaimer.reclaim(now);
    slots.poll(now);
    chunks.poll(now);
  }

  /// Call after the last round.
  void give_back_pool() {
    const Instant now = Clock::now();
    // The owner has gone, and will collect no more.
    unwanted.discard(now);
    slots.give_back_pool(now);
  }

  std::size_t cancel_all() {
    repairs.give_up_retries();
    return cancel_queued(*peer, [](std::uint32_t) { return true; }, true);
  }

  void report_overdue(Instant now) {
    for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
      const std::uint64_t job = layout.records[slot].sequence.load() + 1;
      if (reported[slot] != job && is_overdue(*peer, slot, now)) {
        reported[slot] = job;
        const PeerIndex collector = layout.collector_of(slot);
        layout.header.overdue.fetch_add(1);
        layout.peers[collector].overdue.store(1);
        peer->states().lane({SlotState::done, collector}).wakeup.notify();
      }
    }
  }

  bool pool_in_use() {
    const std::lock_guard lock{mutex};
    return peer->segment().backend() == Backend::cuda_ipc && registry.has_importers();
  }

  void run() {
    EventCount& wakeup = peer->layout().header.monitor_wakeup;
    for (;;) {
      const std::uint32_t seen = wakeup.count();
      const bool last_round = dismissed.load() && !pool_in_use();
      try {
        run_once();
        if (last_round && peer->segment().backend() == Backend::host) {
          give_back_pool();
        }
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // Either the owner's context has faulted, which its own calls report, or the process is
        // short of descriptors or memory, and the next round tries again.
      }
      if (last_round) {
        return;
      }
      wakeup.wait(seen, round_period);
    }
  }

  std::shared_ptr<Peer> peer;
  bool owner_produces;
  const Layout& layout;
  std::mutex mutex;
  AttachServer attach_server;
  ChunkKeeper chunks;
  Repairs repairs;
  Subscriptions subscriptions;
  PeerRegistry registry;
  ResultQueue unwanted;
  Reclaimer reclaimer{*peer};
  SlotSupply slots{*peer};
  ZeroedArray<std::uint64_t> reported;  ///< By slot, one past the sequence last reported overdue.
  std::atomic<bool> dismissed{false};
};

Monitor::Monitor(std::shared_ptr<Peer> peer, const std::shared_ptr<OwnDepot>& depot,
                 bool owner_produces)
    : state_{std::make_shared<State>(std::move(peer), depot, owner_produces)},
      thread_{start_without_signals([state = state_] { state->run(); })} {}

Monitor::~Monitor() {
  keep_trying([&] { return !state_->pool_in_use(); }, importers_grace);
  state_->dismissed.store(true);
  state_->peer->layout().header.monitor_wakeup.notify();
  if (state_->pool_in_use()) {
    thread_.detach();
  } else {
    thread_.join();
  }
}

void Monitor::start_listening(const std::string& group) {
  const std::lock_guard lock{state_->mutex};
  state_->attach_server.open(group);
}

void Monitor::let_clients_map_results() {
  const auto are_mapped = [this] {
    const std::lock_guard lock{state_->mutex};
    return state_->layout.chunks_used() == 0 || state_->chunks.results_are_mapped();
  };
  keep_trying(are_mapped, importers_grace);
}

void Monitor::stop_listening() {
  const std::lock_guard lock{state_->mutex};
  state_->attach_server.close();
}

std::size_t Monitor::cancel_all() {
  const std::lock_guard lock{state_->mutex};
  return state_->cancel_all();
}

}  // namespace baton::detail

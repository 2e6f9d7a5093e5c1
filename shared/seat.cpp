#include "shared/seat.hpp"

#include <baton/service.hpp>
#include <thread>

#include "shared/fail.hpp"
#include "shared/step.hpp"
#include "shared/watchdog.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a departing seat waits for its own GPU work.
constexpr Timeout departure_timeout = 10s;

SlotState held_state(HoldKind kind) {
  if (kind == HoldKind::unsent) {
    return SlotState::writing;
  }
  return kind == HoldKind::job ? SlotState::working : SlotState::reading;
}

/// Keeps an object until the process ends, where leak checkers still see it.
void keep_for_good(std::shared_ptr<void> object) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<void>>;
  const std::lock_guard lock{mutex};
  kept->push_back(std::move(object));
}

}  // namespace

Seat::Seat(std::shared_ptr<Segment> segment, std::unique_ptr<Device> device, std::uint8_t index,
           bool notify_systemd)
    : segment_{std::move(segment)},
      board_{segment_->layout()},
      index_{index},
      pid_{getpid()},
      notify_systemd_{notify_systemd},
      device_{std::move(device)},
      pool_{device_->pool()},
      watcher_{std::make_unique<FenceWatcher>(layout(), *device_)} {
  if (index_ != owner_seat) {
    watcher_->open(owner_seat);
  }
  recorder_ = std::make_unique<FenceRecorder>(
      index_, record(), *device_,
      index_ == owner_seat ? watcher_->create(index_) : watcher_->open(index_));
  record().pool_address.store(reinterpret_cast<std::uintptr_t>(pool_));
  record().mps.store(device_->traits().mps ? 1 : 0);
}

Seat::~Seat() {
  step("leave");
  if (!finish_gpu_work()) {
    // Its kernels may still write. The lock stays held, so its slots stay quarantined, and the pool
    // stays mapped, until the process ends.
    record().state.store(SeatState::faulted);
    lock_.release();
    keep_for_good(std::move(device_));
  } else if (index_ != owner_seat) {
    // Closed before the owner hears of it, as the owner may then free what they refer to.
    recorder_.reset();
    watcher_.reset();
    device_.reset();
    step("leave.announce");
    record().state.store(SeatState::left);
    // Closing would not be enough while a forked child has the descriptor.
    unlock(lock_.get(), seat_lock(index_));
  }
  segment_->header().warden_bell.ring();
}

bool Seat::finish_gpu_work() noexcept {
  const Instant deadline = deadline_after(departure_timeout);
  try {
    for (tend(Clock::now()); fence_pending() && Clock::now() < deadline; tend(Clock::now())) {
      std::this_thread::sleep_for(100us);
    }
    return !fence_pending();
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<Constant> Seat::find_constant(std::string_view name) {
  const Geometry& geometry = layout().geometry;
  for (const ConstantRecord& record : layout().constants) {
    if (load_text(record.name) == name) {
      const std::size_t offset = std::min<std::size_t>(record.offset, geometry.constant_bytes);
      const void* memory = pool_ + geometry.slots * geometry.slot_stride + offset;
      return Constant{{shared_from_this(), memory},
                      record.tensor.load(geometry.constant_bytes - offset)};
    }
  }
  return std::nullopt;
}

Constant Seat::constant(std::string_view name) {
  birthplace_.require_here();
  auto found = find_constant(name);
  if (!found) {
    fail(ErrorCode::invalid_argument, "channel \"", segment_->name(), "\" has no constant \"", name,
         "\"; its owner lists them in ChannelOptions::constants");
  }
  return std::move(*found);
}

LaneReader Seat::reader(SlotState lane) {
  return {board_, lane, [this](SlotWord fence) {
            try {
              return watcher_->passed(fence);
            } catch (const Error&) {
              // A query fails only if this process's own context has.
              guarded([] { throw; });
              return false;
            }
          }};
}

template <class Action>
void Seat::guarded(Action action) {
  const std::lock_guard lock{mutex_};
  if (fault_) {
    throw Error{*fault_};
  }
  try {
    action();
  } catch (const Error& error) {
    fault_ = error;
    faulted_.store(true);
    record().state.store(SeatState::faulted);
    segment_->header().warden_bell.ring();
    throw;
  }
  publish_load();
}

void Seat::publish_load() {
  fenced_.store(recorder_->slots_pending(), std::memory_order_relaxed);
  if (const std::size_t load = leased() + recorder_->slots_pending(); load != held()) {
    record().held.store(load, std::memory_order_relaxed);
  }
}

Hold Seat::claim(LaneReader& reader, std::size_t most, HoldKind kind, Stream stream, Instant now) {
  Slots slots;
  guarded([&] {
    slots = reader.claim(most, Board::held_by(index_, held_state(kind), now));
    leased_.store(leased() + slots.size(), std::memory_order_relaxed);
  });
  return slots.empty() ? Hold{} : Hold{shared_from_this(), kind, slots, stream};
}

void Seat::hand_over(Hold& hold, SlotState lane, Streams streams) {
  // The hold may have the last reference to this seat.
  const auto self = shared_from_this();
  guarded([&] {
    const Slots slots = hold.slots();
    const SlotWord fence = recorder_->signal(streams, slots.size());
    if (lane == SlotState::done) {
      note_completion(slots);
    }
    if (lane == SlotState::done || lane == SlotState::queued) {
      record().jobs.fetch_add(slots.size(), std::memory_order_relaxed);
    }
    board_.hand_over(slots, fence.in(lane));
    leased_.store(leased() - slots.size(), std::memory_order_relaxed);
  });
  hold.clear();
}

void Seat::note_completion(Slots slots) {
  for (const std::uint32_t slot : slots) {
    layout().marks[slot].consumer_pid.store(pid_, std::memory_order_relaxed);
  }
  // The shorter of the last two, so that one slow job, such as a kernel's first launch, is ignored.
  const Timeout service = Board::held_for(board_.word(slots.front()), Clock::now());
  service_time_.store(std::min(service, std::exchange(last_service_, service)));
}

void Seat::abandon(Hold& hold) noexcept {
  // In a forked child the slots are still the parent's; after a fault they are the warden's.
  if (!birthplace_.here() || faulted_.load()) {
    hold.clear();
    return;
  }
  try {
    if (hold.kind() == HoldKind::lost_result) {
      // Its memory was never handed out, so no work of ours can touch it.
      hand_over(hold, SlotState::quarantined, {});
    } else if (hold.kind() == HoldKind::job) {
      for (const std::uint32_t slot : hold.slots()) {
        if (layout().marks[slot].outcome.load() == Outcome::done) {
          JobView{{this, slot}}.fail("the consumer dropped the job without completing it");
        }
      }
      hand_over(hold, SlotState::done, hold.streams());
    } else {
      hand_over(hold, SlotState::free, hold.streams());
    }
  } catch (const std::exception&) {
    // The seat has faulted, and its next call throws the cause.
    hold.clear();
  }
}

void Seat::require_own(const Hold& hold) const {
  birthplace_.require_here();
  if (hold.seat() != this) {
    fail(ErrorCode::misuse, "channel \"", segment_->name(),
         "\": the lease was already handed on, or came from another producer or consumer");
  }
}

void Seat::tend(Instant now) {
  bool stuck = false;
  if (fence_pending() || faulted_.load(std::memory_order_relaxed)) {
    guarded([&] {
      recorder_->settle(now);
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

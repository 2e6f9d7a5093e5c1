#include "shared/peer/attach/admission.hpp"

#include <algorithm>
#include <baton/service.hpp>
#include <thread>

#include "shared/peer/attach/connection.hpp"
#include "shared/peer/wait/backoff.hpp"
#include "shared/util/fail.hpp"
#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

constexpr Timeout search_period = 20ms;

std::optional<Visit> find_channel(std::string_view name, const std::string& socket) {
  return unless_timed_out([&] {
    return socket.empty() ? visit_name(name) : visit_socket(socket, name, Purpose::join);
  });
}

/// One attempt to join one owner.
class Application {
 public:
  Application(Visit& visit, const Wish& wish)
      : segment_{visit.segment},
        seats_{segment_->layout().seats},
        wish_{wish},
        lock_{std::move(visit.lock)},
        pool_{visit.pool} {}
  Application(const Application&) = delete;
  Application& operator=(const Application&) = delete;
  ~Application() {
    if (index_ != owner_seat) {
      seats_[index_].state.store(SeatState::left);
      unlock(lock_.get(), seat_lock(index_));
      segment_->header().warden_bell.ring();
    }
  }

  /// Null if the time runs out or the owner goes away.
  std::shared_ptr<Seat> pursue(Timeout timeout) {
    Bell& bell = segment_->header().roster_bell;
    for (Patience patience{timeout}; is_open(*segment_);) {
      const std::uint32_t rings = bell.rings();
      if (index_ == owner_seat) {
        request(patience);
      } else if (const SeatState state = seats_[index_].state.load();
                 state == SeatState::admitted) {
        return sit();
      } else if (state == SeatState::refused) {
        fail(seats_[index_].refusal_code, "channel \"", segment_->name(), "\" cannot admit this ",
             to_string(wish_.request.role), ": ", load_text(seats_[index_].message));
      }
      if (patience.expired()) {
        break;
      }
      if (wish_.notify_systemd) {
        service::alive();
      }
      patience.pause(Awaiting::recall, bell, rings);
    }
    return nullptr;
  }

 private:
  void request(const Patience& patience) {
    for (std::size_t seat = owner_seat + 1; seat < seats_.size(); ++seat) {
      const auto vacant = [&] { return seats_[seat].state.load() == SeatState::vacant; };
      step("seat.lock");
      if (!vacant() || !try_lock(lock_.get(), seat_lock(seat))) {
        continue;
      }
      if (!vacant()) {
        unlock(lock_.get(), seat_lock(seat));
        continue;
      }
      seats_[seat].process = this_process();
      seats_[seat].request = wish_.request;
      step("seat.request");
      seats_[seat].state.store(SeatState::requested);
      index_ = static_cast<std::uint8_t>(seat);
      segment_->header().warden_bell.ring();
      return;
    }
    // The seat of a peer that has just died or left comes free within this time.
    if (patience.waited() >= least_answer_time / 2) {
      fail(ErrorCode::channel_full, "all ", seats_.size() - 1, " seats of channel \"",
           segment_->name(), "\" are taken; stop a peer, or raise the owner's max_peers");
    }
  }

  std::shared_ptr<Seat> sit() {
    step("seat.open");
    try {
      auto seat = make_process_bound<Seat>(segment_, open_device(*segment_, wish_.placement, pool_),
                                           index_, wish_.request.role, wish_.notify_systemd);
      seat->keep_lock(std::move(lock_));
      index_ = owner_seat;
      return seat;
    } catch (const Error&) {
      // A dying owner's handles stop working a little before its lock is free.
      if (is_open(*segment_) &&
          state_of(segment_->header().charter.owner) <= ProcessState::stopped) {
        throw;
      }
      return nullptr;
    }
  }

  std::shared_ptr<Segment> segment_;
  std::span<SeatRecord> seats_;
  const Wish& wish_;
  Descriptor lock_;
  std::span<const Descriptor> pool_;
  std::uint8_t index_ = owner_seat;  ///< Until a seat is requested.
};

}  // namespace

std::shared_ptr<Seat> take_seat(std::string_view name, const Wish& wish, Timeout timeout) {
  const Instant deadline = deadline_after(timeout);
  for (;;) {
    if (auto visit = find_channel(name, wish.socket)) {
      Application application{*visit, wish};
      if (auto seat = application.pursue(std::max(deadline - Clock::now(), least_answer_time))) {
        return seat;
      }
    }
    const Timeout left = deadline - Clock::now();
    if (left <= 0s) {
      return nullptr;
    }
    if (wish.notify_systemd) {
      service::alive();
    }
    std::this_thread::sleep_for(std::min(left, search_period));
    WaitCheck::run_if_due(Clock::now());
  }
}

}  // namespace baton::detail

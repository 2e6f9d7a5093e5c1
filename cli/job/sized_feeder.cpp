#include "cli/job/sized_feeder.hpp"

#include <spdlog/spdlog.h>

#include <baton/support/clock.hpp>
#include <baton/vector_add/stop_signal.hpp>

namespace baton::cli {

namespace {

using namespace vector_add;
using namespace std::chrono_literals;
using support::Clock;

/// After a stop signal, how long the jobs in flight have to come back.
constexpr Timeout drain_timeout = 8s;

bool has_ended(Status status) { return status == Status::closed || status == Status::owner_lost; }

}  // namespace

Progress SizedFeeder::run(std::optional<Seconds> duration,
                          const std::function<void(const Progress&)>& on_progress) {
  const auto start = Clock::now();
  auto give_up_at = support::Instant::max();
  support::Ticker ticker{stop_check_period};
  for (bool seen_wrong = false;;) {
    const auto now = Clock::now();
    progress_.elapsed = now - start;
    if (ticker.due(now)) {
      on_progress(progress_);
      seen_wrong = jobs_.has_seen_wrong();
    }
    const bool must_stop = stop_signal() != 0 || progress_.failed != 0 || seen_wrong;
    if (must_stop) {
      give_up_at = std::min(give_up_at, now + drain_timeout);
    }
    const bool winding_down =
        must_stop || (duration && progress_.elapsed >= *duration) || progress_.started == count_;
    const bool more = !winding_down || !to_repeat_.empty();
    const bool in_flight = producer_.outstanding() != 0;
    if ((!more && !in_flight) || progress_.cut_off || now > give_up_at) {
      return progress_;
    }
    if (must_stop && producer_.consumers() == 0) {
      // Only the results that are there already will ever come.
      if (!in_flight || !collect(0s)) {
        return progress_;
      }
    } else if (!(more && send(in_flight ? 0s : stop_check_period)) && in_flight) {
      collect(stop_check_period);
    }
  }
}

bool SizedFeeder::send(Timeout timeout) {
  const bool repeats = !to_repeat_.empty();
  const std::uint64_t job = repeats ? to_repeat_.front() : first_job_ + progress_.started;
  auto slot = producer_.acquire(stream_, jobs_.bytes(job), timeout);
  if (!slot) {
    progress_.cut_off = producer_.outstanding() == 0 && has_ended(slot.status());
    return false;
  }
  jobs_.fill(*slot, job);
  try {
    producer_.submit(*std::move(slot));
  } catch (const Error&) {
    // A broadcast refuses what was acquired just before its owner closed.
    progress_.cut_off = producer_.acquire(stream_, 0s).status() == Status::closed;
    if (!progress_.cut_off) {
      throw;
    }
    return false;
  }
  if (repeats) {
    to_repeat_.pop_front();
  } else {
    ++progress_.started;
  }
  if (broadcast_) {
    ++progress_.finished;
  }
  return true;
}

bool SizedFeeder::collect(Timeout timeout) {
  auto result = producer_.collect(stream_, timeout);
  if (result) {
    settle(*result);
  } else if (result.status() == Status::overdue) {
    spdlog::warn("jobs overdue: {}", producer_.overdue().size());
  }
  progress_.cut_off = progress_.cut_off || has_ended(result.status());
  return static_cast<bool>(result);
}

void SizedFeeder::settle(const Result& result) {
  switch (result.outcome()) {
    case Outcome::done:
      jobs_.check(result);
      ++progress_.finished;
      ++progress_.jobs_by_pid[result.consumer_pid()];
      break;
    case Outcome::lost:
      if (to_repeat_.empty()) {
        spdlog::warn("{}; repeating its lost jobs", result.message());
      }
      to_repeat_.push_back(result.tag());
      ++progress_.lost;
      break;
    case Outcome::cancelled:
      progress_.cut_off = true;
      break;
    case Outcome::failed:
      if (progress_.failed++ == 0) {
        spdlog::error("job {} failed in consumer {}: \"{}\"", result.tag(), result.consumer_pid(),
                      result.message());
      }
      break;
  }
}

}  // namespace baton::cli

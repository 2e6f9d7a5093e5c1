#include <spdlog/spdlog.h>

#include <algorithm>
#include <baton/support/clock.hpp>
#include <baton/vector_add/feeder.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <thread>

namespace baton::vector_add {

namespace {

using support::Clock;
using namespace std::chrono_literals;

/// After a stop signal, how long the jobs in flight have to come back.
constexpr Timeout drain_timeout = 8s;

}  // namespace

Feeder::Feeder(Producer& producer, Jobs& jobs, Stream stream, std::uint64_t first_job)
    : producer_{producer},
      jobs_{jobs},
      stream_{stream},
      first_job_{first_job},
      mixed_{jobs.has_mixed_sizes()} {
  const ChannelStatus status = producer.status();
  broadcast_ = status.broadcast;
  has_pool_ = status.slot_bytes != 0;
}

Progress Feeder::run(std::optional<Seconds> duration,
                     const std::function<void(const Progress&)>& on_progress) {
  const auto start = Clock::now();
  auto give_up_at = support::Instant::max();
  support::Ticker progress_ticker{stop_check_period};
  for (;;) {
    const auto now = Clock::now();
    progress_.elapsed = now - start;
    const bool must_stop = stop_signal() != 0 || progress_.failed != 0 || jobs_.has_seen_wrong();
    winding_down_ = must_stop || (duration && progress_.elapsed >= *duration);
    if (must_stop) {
      give_up_at = std::min(give_up_at, now + drain_timeout);
    }
    const bool more = new_jobs_allowed() != 0 || !to_repeat_.empty();
    const bool in_flight = has_jobs_in_flight(more);
    if ((!more && !in_flight) || progress_.cut_off || now > give_up_at) {
      return progress_;
    }
    if (progress_ticker.due(now)) {
      on_progress(progress_);
    }
    // With no consumer left, stop draining once the results that are there have been taken.
    const bool deserted = must_stop && producer_.consumers() == 0;
    if (more && !deserted) {
      feed_free_slots(in_flight ? 0s : stop_check_period);
    }
    if (broadcast_) {
      progress_.finished = progress_.started;
      std::this_thread::sleep_for(more ? 0us : 100us);
    } else if (!collect(producer_.outstanding() != 0 && !deserted ? stop_check_period : 0s) &&
               deserted) {
      return progress_;
    }
  }
}

bool Feeder::has_jobs_in_flight(bool more_to_come) const {
  if (!broadcast_ || more_to_come) {
    return producer_.outstanding() != 0;
  }
  // Other producers may keep a broadcast busy, so a producer among several does not wait.
  // Asking for slots frees those that have been read.
  static_cast<void>(producer_.acquire_batch(stream_, limits::batch, 0s));
  const ChannelStatus status = producer_.status();
  return status.clients.empty() && status.slots.published != 0;
}

bool Feeder::collect(Timeout timeout) {
  auto results = producer_.collect_batch(stream_, limits::batch, timeout);
  const Status status = results.status();
  if (results) {
    settle(*std::move(results));
  } else if (status == Status::overdue) {
    report_overdue();
  }
  progress_.cut_off = progress_.cut_off || status == Status::closed || status == Status::owner_lost;
  return status == Status::ok;
}

std::size_t Feeder::new_jobs_allowed() const {
  if (winding_down_) {
    return 0;
  }
  const std::optional<std::uint64_t> total = jobs_.job_count();
  return total ? std::min<std::uint64_t>(*total - progress_.started, limits::batch) : limits::batch;
}

bool Feeder::may_refill() const {
  // Lost jobs that wait need the slots, and another peer that waits needs the memory.
  return !mixed_ && to_repeat_.empty() && (has_pool_ || !producer_.memory_is_short());
}

void Feeder::feed_free_slots(Timeout timeout) {
  for (;; timeout = 0s) {
    // Lost jobs go first, as many at once as have consecutive numbers.
    std::size_t repeats = 0;
    while (repeats < std::min(to_repeat_.size(), limits::batch) &&
           to_repeat_[repeats] == to_repeat_.front() + repeats) {
      ++repeats;
    }
    const std::size_t wanted = repeats != 0 ? repeats : new_jobs_allowed();
    const std::uint64_t first_job =
        repeats != 0 ? to_repeat_.front() : first_job_ + progress_.started;
    auto slots = wanted == 0 ? Status::timed_out
                             : producer_.acquire_batch(stream_, mixed_ ? 1 : wanted,
                                                       jobs_.bytes_of(first_job), timeout);
    if (!slots) {
      progress_.cut_off = producer_.outstanding() == 0 && (slots.status() == Status::closed ||
                                                           slots.status() == Status::owner_lost);
      return;
    }
    if (repeats != 0) {
      to_repeat_.erase(to_repeat_.begin(), to_repeat_.begin() + std::ssize(*slots));
    } else {
      progress_.started += slots->size();
    }
    jobs_.fill(*slots, first_job);
    tag(*slots, first_job);
    try {
      producer_.submit(std::move(*slots));
    } catch (const Error&) {
      // A broadcast refuses what was acquired just before its owner closed.
      progress_.cut_off = producer_.acquire(stream_, 0s).status() == Status::closed;
      if (!progress_.cut_off) {
        throw;
      }
    }
    if (broadcast_) {
      return;  // Its slots may come free as fast as they are filled.
    }
  }
}

void Feeder::settle(ResultBatch results) {
  if (results.lost()) {
    spdlog::warn("{}; repeating {} lost jobs", results[0].message(), results.size());
    for (const ResultView result : results) {
      to_repeat_.push_back(result.tag());
    }
    std::ranges::sort(to_repeat_);
    progress_.lost += results.size();
    return;
  }
  while (!results.empty()) {
    std::size_t done = 0;
    while (done < results.size() && results[done].outcome() == Outcome::done) {
      ++done;
    }
    if (done == 0) {
      if (results[0].outcome() == Outcome::cancelled) {
        progress_.cut_off = true;
      } else if (progress_.failed++ == 0) {
        spdlog::error("job {} failed in consumer {}: \"{}\"", results[0].tag(),
                      results[0].consumer_pid(), results[0].message());
      }
      results = results.split_off(1);
      continue;
    }
    const std::size_t refills = may_refill() ? std::min(done, new_jobs_allowed()) : 0;
    ResultBatch rest = results.split_off(refills != 0 ? refills : done);
    if (refills != 0) {
      // Launch first, so that the rest overlaps the GPU's switch to this process.
      jobs_.absorb_and_refill(results, first_job_ + progress_.started);
      credit(results);
      tag(results, first_job_ + progress_.started);
      progress_.started += refills;
      producer_.submit(std::move(results));
    } else {
      jobs_.absorb(results);
      credit(results);
    }
    results = std::move(rest);
  }
}

void Feeder::credit(const ResultBatch& results) {
  progress_.finished += results.size();
  for (const ResultView result : results) {
    ++progress_.jobs_by_pid[result.consumer_pid()];
  }
}

template <class View>
void Feeder::tag(const Batch<View>& batch, std::uint64_t first_job) {
  for (const View slot : batch) {
    slot.set_tag(first_job++);
  }
}

void Feeder::report_overdue() const {
  std::map<int, std::size_t> by_holder;
  for (const OverdueJob& job : producer_.overdue()) {
    ++by_holder[job.consumer_pid];
  }
  for (const auto& [pid, jobs] : by_holder) {
    spdlog::warn("jobs overdue {1}: {0}", jobs,
                 pid == 0 ? "in the queue" : fmt::format("in consumer {}", pid));
  }
}

}  // namespace baton::vector_add

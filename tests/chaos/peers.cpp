#include "tests/chaos/peers.hpp"

#include <baton/channel.hpp>
#include <baton/subscriber.hpp>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/checker.hpp>
#include <baton/vector_add/workload.hpp>
#include <random>
#include <unordered_set>

namespace baton::test {

namespace {

using namespace vector_add;

TensorInfo job_of(const Stage& stage) {
  return {DType::int32, {stage.options.backend == Backend::host ? 1001 : 500'001}};
}

/// Keeps its share of the pool full, and accounts for every job.
class Auditor {
 public:
  Auditor(const Stage& stage, std::uint64_t first_job)
      : stage_{stage},
        context_{StreamContext::open({stage.options.backend})},
        workload_{make_checked_workload(stage.options.backend, *context_, job_of(stage), {},
                                        stage.options.stages)},
        next_job_{first_job} {}

  ChannelOptions channel() {
    ChannelOptions options = stage_.options;
    workload_->shape_channel(options);
    options.slot_bytes = stage_.grows() ? 0 : options.slot_bytes;
    return options;
  }

  /// Returns true when told to finish and every job has its outcome; false if the owner has gone.
  bool run(Producer& producer, bool is_owner) {
    Scoreboard& score = stage_.score;
    in_flight_.clear();
    while (!score.finish || !in_flight_.empty()) {
      const bool alive =
          (score.finish || submit(producer)) && (stage_.options.broadcast || collect(producer));
      score.wrong += workload_->has_seen_wrong() ? 1 : 0;
      if (is_owner && score.crash_owner) {
        die();
      }
      if (!alive) {
        return false;
      }
    }
    score.wrong += workload_->count_wrong_jobs();
    ++score.settled;
    return true;
  }

 private:
  bool submit(Producer& producer) {
    // Now and then a job asks for far more room than it uses, and other chunks have to go.
    const std::size_t bytes = !stage_.grows()       ? 0
                              : random_() % 20 == 0 ? stage_.options.max_bytes / (2 + random_() % 4)
                                                    : job_of(stage_).bytes() * (1 + random_() % 8);
    auto batch =
        producer.acquire_batch(context_->stream(), 32, bytes, stage_.options.broadcast ? 5ms : 0ms);
    if (batch) {
      workload_->fill(*batch, next_job_);
      for (const WriteView slot : *batch) {
        if (!stage_.options.broadcast) {
          in_flight_.insert(next_job_);
        }
        slot.set_tag(next_job_++);
      }
      producer.submit(std::move(*batch));
    }
    return batch.status() != Status::owner_lost;
  }

  bool collect(Producer& producer) {
    auto results = producer.collect_batch(context_->stream(), limits::batch, 2ms);
    if (!results) {
      return results.status() != Status::owner_lost;
    }
    for (const ResultView result : *results) {
      const bool expected = in_flight_.erase(result.tag()) == 1 &&
                            (results->lost() || result.outcome() == Outcome::done);
      stage_.score.wrong += expected ? 0 : 1;
    }
    (results->lost() ? stage_.score.lost : stage_.score.done) += results->size();
    if (!results->lost()) {
      workload_->absorb(*results);
    }
    return true;
  }

  const Stage& stage_;
  std::unique_ptr<StreamContext> context_;
  std::unique_ptr<Workload> workload_;
  std::uint64_t next_job_;
  std::mt19937_64 random_{next_job_};
  std::unordered_set<std::uint64_t> in_flight_;
};

/// Waits until the owner has closed the connections of peers that were killed while they attached
/// through its socket. They have no peer record, and it closes them only in a later round.
void await_dead_connections(const Stage& stage) {
  if (const std::string socket = inspect(stage.name).value().socket; !socket.empty()) {
    EXPECT_TRUE(eventually([&] { return stage.score.peers_gone.load(); }));
    // Connections are accepted in order, so this answer comes after theirs.
    EXPECT_TRUE(inspect(stage.name, socket));
    std::this_thread::sleep_for(200ms);
  }
}

void expect_no_leak(const Stage& stage, const std::function<void()>& serve) {
  const Backend backend = stage.options.backend;
  const std::size_t descriptors = count_descriptors();
  const std::size_t memory = available_memory(backend);
  const std::size_t constants = inspect(stage.name).value().memory.allocated;
  serve();
  EXPECT_TRUE(eventually([&] {
    const ChannelStatus status = inspect(stage.name).value();
    const std::size_t retained = stage.options.retain ? 1 : 0;
    return status.slots.free + retained == status.slots.total && status.consumers.empty() &&
           status.clients.empty();
  }));
  await_dead_connections(stage);
  // A retained buffer keeps its chunk, which is one descriptor and at most the budget.
  const std::size_t kept_chunks = stage.grows() && stage.options.retain ? 1 : 0;
  EXPECT_TRUE(!stage.grows() || eventually([&] {
    const MemoryStatus left = inspect(stage.name).value().memory;
    return left.allocated + left.retired <= constants + kept_chunks * stage.options.max_bytes;
  }));
  // The driver, and the socket that passes chunks, open a few files on first use. A leak would be
  // one for each kill.
  const std::size_t more_files =
      (backend == Backend::host ? 0 : 4) + (stage.grows() ? 2 : 0) + kept_chunks;
  EXPECT_TRUE(eventually([&] { return count_descriptors() <= descriptors + more_files; }, 5s))
      << count_descriptors() << " descriptors, and " << descriptors << " before";
  const std::size_t slack = 16 * mib + kept_chunks * stage.options.max_bytes;
  EXPECT_TRUE(backend == Backend::host ||
              eventually([&] { return available_memory(backend) + slack >= memory; }, 5s));
}

void consume(const Stage& stage, const Part& part, Work& work, std::mt19937& random) {
  const auto adder = Adder::make(stage.options.backend, work.stream(), {});
  adder->prepare(DType::int32);
  Consumer consumer{stage.name, {.max_held = 12, .stage = part.stage}};
  const Constant addend = consumer.constant(addend_name);
  while (auto jobs = consumer.receive_batch(work.stream(), 1 + random() % 8)) {
    // Stalled first, the add is still to come when the jobs are completed.
    work.stall(std::chrono::microseconds{random() % 300});
    adder->add(DType::int32, {jobs->table(), addend.tensor().elements(), addend.data(), 0});
    consumer.complete(std::move(*jobs));
  }
}

void subscribe(const Stage& stage, const Part& part, Work& work, std::mt19937& random) {
  const auto checker = Checker::make(stage.options.backend, work.stream(), job_of(stage));
  Subscriber subscriber{stage.name, {part.delivery, part.group, 4}};
  while (auto samples = subscriber.receive_batch(work.stream(), 1 + random() % 4)) {
    // A slot that is refilled too early changes during the stall.
    work.stall(std::chrono::microseconds{random() % 300});
    if (stage.options.backend == Backend::host && random() % 2 == 0) {
      work.finish();
    }
    checker->run(checking(*samples, 0));
    stage.score.wrong += checker->has_seen_wrong() ? 1 : 0;
    stage.score.done += samples->size();
  }
  stage.score.wrong += checker->count_wrong_jobs();
}

}  // namespace

void own(const Stage& stage, bool produces) {
  Auditor auditor{stage, 0};
  if (produces) {
    Producer producer{stage.name, auditor.channel()};
    expect_no_leak(stage, [&] { auditor.run(producer, true); });
    EXPECT_EQ(producer.acquire_batch(nullptr, stage.options.slots, patience)->size(),
              stage.options.slots);
    return;
  }
  const Channel channel{stage.name, auditor.channel()};
  expect_no_leak(stage, [&] {
    eventually([&] { return stage.score.finish || stage.score.crash_owner; }, 1200s);
    if (stage.score.crash_owner) {
      die();
    }
  });
}

void play(const Stage& stage, const Part& part, unsigned seed) {
  std::mt19937 random{seed};
  if (part.role == Role::producer) {
    Auditor auditor{stage, std::uint64_t{seed} * 0x9e3779b1U};
    for (;;) {
      if (Producer producer = *Producer::attach(stage.name); auditor.run(producer, false)) {
        linger();
      }
    }
  }
  Work work{stage.options.backend};
  for (;;) {
    (part.role == Role::consumer ? consume : subscribe)(stage, part, work, random);
  }
}

}  // namespace baton::test

// Draws a channel's options, sizes and calls at random, and compares the channel with a few lists.
// BATON_MODEL_CHANNELS overrides the number of channels.
#include <algorithm>
#include <baton/subscriber.hpp>
#include <deque>
#include <map>
#include <random>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

/// What the reference knows of a job. All of its words hold `value`.
struct Item {
  std::size_t bytes;
  std::uint32_t value;
};

class Dice {
 public:
  explicit Dice(unsigned seed) : random_{seed} {}
  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  /// A multiple of 4 up to `most`, with each power of two about as likely as another.
  std::size_t size(std::size_t most) {
    return one_in(8) ? most : 4 + 4 * below(std::min(most / 4, std::size_t{2} << below(22)));
  }

 private:
  std::mt19937 random_;
};

ChannelOptions draw_options(Dice& dice, ChannelOptions options) {
  options.slots = 1 + dice.below(8);
  options.slot_bytes = dice.one_in(3) ? std::size_t{256} << dice.below(10) : 0;
  options.max_bytes <<= dice.below(3);
  options.broadcast = dice.one_in(3);
  options.retain = dice.one_in(options.broadcast ? 2 : 20);
  // With one slot, `retain` allows a single buffer and then refuses, which has its own test.
  options.slots += options.retain ? 1 : 0;
  options.stages = dice.one_in(options.broadcast ? 20 : 3) ? 2 : 1;
  options.results = dice.one_in(2);
  options.ordered = dice.one_in(5);
  options.max_queued = dice.one_in(5) ? 1 + dice.below(4) : 0;
  options.when_full = dice.one_in(4) ? WhenFull::drop_oldest : WhenFull::block;
  options.leave_room_for_results = dice.one_in(3);
  return options;
}

/// A channel with one reader for each stage, beside its reference.
class Model {
 public:
  Model(const std::string& name, const ChannelOptions& options, Dice& dice)
      : options_{options}, dice_{dice}, sender_{name, options}, queues_(options.stages) {
    if (options.broadcast) {
      subscriber_.emplace(name);
    }
    for (std::size_t stage = 0; stage < options.stages && !options.broadcast; ++stage) {
      consumers_.emplace_back(name, ConsumerOptions{.stage = stage});
    }
  }

  void call_at_random() {
    const std::size_t call = dice_.below(5);
    call < 2 ? send() : call < 4 ? serve(dice_.below(queues_.size())) : collect();
    // Only a retained buffer or a result can need more than the budget has left.
    if (!options_.retain && !has_reallocated_) {
      const MemoryStatus memory = sender_.producer.status().memory;
      EXPECT_LE(memory.allocated, memory.allowed);
    }
  }

  /// Every job must come out, and then the whole budget must be there for one more.
  void drain() {
    for (std::size_t stage = 0; stage < queues_.size(); ++stage) {
      while (!queues_[stage].empty() && !testing::Test::HasFailure()) {
        serve(stage);
        collect();
      }
    }
    while (!items_.empty() && !testing::Test::HasFailure()) {
      collect();
    }
    EXPECT_TRUE(sender_.producer.acquire(nullptr, options_.max_bytes, patience));
  }

 private:
  [[nodiscard]] bool drops() const { return options_.when_full == WhenFull::drop_oldest; }
  [[nodiscard]] bool returns() const { return options_.results && !options_.broadcast; }

  void send() {
    const std::size_t bytes = dice_.size(options_.max_bytes);
    // An empty channel must take any item. Another may be full.
    auto slot = sender_.producer.acquire(work().stream(), bytes, items_.empty() ? patience : 0s);
    ASSERT_TRUE(slot || !items_.empty()) << bytes << " bytes: " << to_string(slot.status());
    if (slot) {
      slot->set_tag(++sent_);
      write(*slot, items_[sent_] = {bytes, sent_});
      queues_.front().push_back(sent_);
      sender_.producer.submit(std::move(*slot));
    }
  }

  /// Checks that what a stage has received is the head of its queue, but for dropped jobs.
  template <class Lease>
  Item* accept(std::size_t stage, Maybe<Lease>& lease) {
    std::deque<std::uint64_t>& queue = queues_[stage];
    for (; drops() && !queue.empty() && !(lease && lease->tag() == queue.front());
         queue.pop_front()) {
      returns() ? void() : void(items_.erase(queue.front()));
    }
    EXPECT_EQ(static_cast<bool>(lease), !queue.empty());
    if (!lease || queue.empty()) {
      return nullptr;
    }
    EXPECT_EQ(lease->tag(), queue.front());
    Item& item = items_.at(queue.front());
    queue.pop_front();
    check(*lease, item);
    return &item;
  }

  void serve(std::size_t stage) {
    work().finish();
    const Timeout timeout = queues_[stage].empty() ? Timeout{} : drops() ? 20ms : patience;
    if (subscriber_) {
      if (auto sample = subscriber_->receive(work().stream(), timeout); accept(0, sample)) {
        items_.erase(sample->tag());
      }
      return;
    }
    auto job = consumers_[stage].receive(work().stream(), timeout);
    Item* const item = accept(stage, job);
    if (item == nullptr) {
      return;
    }
    if (const std::size_t bytes = dice_.size(options_.max_bytes); dice_.one_in(4)) {
      has_reallocated_ = true;
      const bool is_alone = items_.size() == 1;
      const Status status = consumers_[stage].reallocate(*job, bytes, is_alone ? patience : 0s);
      EXPECT_TRUE(status == Status::ok || !is_alone) << bytes << " bytes: " << to_string(status);
      item->bytes = status == Status::ok ? bytes : item->bytes;
    }
    item->value += 1000;
    write(*job, *item);
    if (stage + 1 < queues_.size()) {
      queues_[stage + 1].push_back(job->tag());
    } else if (returns()) {
      results_.push_back(job->tag());
    } else {
      items_.erase(job->tag());
    }
    consumers_[stage].complete(std::move(*job));
  }

  void collect() {
    if (!returns()) {
      return;
    }
    const bool is_due =
        !results_.empty() ||
        (!items_.empty() && std::ranges::all_of(queues_, &std::deque<std::uint64_t>::empty));
    auto result = sender_.producer.collect(work().stream(), is_due ? patience : 0s);
    ASSERT_TRUE(result || !is_due) << to_string(result.status());
    if (!result) {
      return;
    }
    if (result->outcome() == Outcome::done) {
      ASSERT_FALSE(results_.empty());
      EXPECT_EQ(result->tag(), results_.front());
      results_.pop_front();
      check(*result, items_.at(result->tag()));
    } else {
      EXPECT_TRUE(drops()) << to_string(result->outcome());
      for (auto& queue : queues_) {
        std::erase(queue, result->tag());
      }
    }
    EXPECT_EQ(items_.erase(result->tag()), 1U);
  }

  void write(const SlotView& slot, const Item& item) {
    ASSERT_GE(slot.capacity(), item.bytes);
    work().fill(slot.data(), item.bytes, item.value);
  }
  void check(const ReadView& slot, const Item& item) {
    ASSERT_GE(slot.capacity(), item.bytes);
    EXPECT_EQ(work().value(slot.data(), item.bytes), item.value);
  }
  Work& work() { return sender_.work; }

  ChannelOptions options_;
  Dice& dice_;
  Sender sender_;
  std::vector<Consumer> consumers_;
  std::optional<Subscriber> subscriber_;

  std::map<std::uint64_t, Item> items_;  ///< By tag, until their slots are free again.
  std::vector<std::deque<std::uint64_t>> queues_;
  std::deque<std::uint64_t> results_;
  std::uint32_t sent_ = 0;
  bool has_reallocated_ = false;
};

BATON_ON(RandomChannels, on_host, by_vmm);

TEST_P(RandomChannels, do_what_the_reference_does_or_are_refused_at_creation) {
  const Process all_roles{
      [&] {
        const unsigned channels = from_environment("BATON_MODEL_CHANNELS", on_gpu() ? 30 : 100);
        unsigned refused = 0;
        for (unsigned seed = 0; seed < channels && !HasFailure(); ++seed) {
          SCOPED_TRACE("seed " + std::to_string(seed));
          Dice dice{seed};
          const ChannelOptions given = draw_options(dice, growing(1, on_gpu() ? 4 * mib : mib / 4));
          std::optional<Model> model;
          try {
            model.emplace(name(), given, dice);
          } catch (const Error& error) {
            EXPECT_EQ(error.code(), ErrorCode::invalid_argument) << error.what();
            ++refused;
            continue;
          }
          for (int call = 0; call < 80 && !HasFailure(); ++call) {
            model->call_at_random();
          }
          model->drain();
        }
        EXPECT_LT(refused, channels / 2);
      },
      1200s};
}

}  // namespace
}  // namespace baton::test

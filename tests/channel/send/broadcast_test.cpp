#include <algorithm>
#include <baton/subscriber.hpp>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

class Broadcast : public OnBackend {
 protected:
  [[nodiscard]] ChannelOptions broadcast(std::size_t slots) const {
    auto given = options(slots);
    given.broadcast = true;
    return given;
  }
  [[nodiscard]] Subscriber subscribe(const SubscriberOptions& given = {}) const {
    return Subscriber{name(), given, patience};
  }
};
BATON_RUN_ON(Broadcast, on_host, by_socket, by_ipc, by_vmm);

static_assert(std::is_same_v<decltype(std::declval<Sample>().data<float>()), const float*>);
static_assert(
    std::is_same_v<decltype(std::declval<SampleBatch>().table().data<float>(0)), const float*>);
static_assert(std::is_same_v<decltype(SampleBatch::Run::data), const void*>);

TEST_P(Broadcast, every_subscription_reads_every_buffer_and_a_group_shares_them) {
  constexpr std::uint32_t buffers = 200;
  const auto by_group = shared<std::array<std::atomic<int>, buffers>>();
  const Flag finished;
  const auto read = [&](const std::string& group) {
    Work work{GetParam()};
    Subscriber reader = subscribe({.group = group});
    std::uint32_t count = 0;
    for (auto sample = reader.receive(work.stream()); sample.status() != Status::finished;
         sample = reader.receive(work.stream())) {
      EXPECT_EQ(work.value(*sample), sample->tag());
      EXPECT_EQ(sample->missed(), 0U);
      EXPECT_TRUE(!group.empty() || sample->sequence() == count);
      by_group->at(sample->tag()) += group.empty() ? 0 : 1;
      ++count;
    }
    EXPECT_TRUE(!group.empty() || count == buffers);
    finished.raise();
  };
  const std::array readers{Process{[&] { read(""); }}, Process{[&] { read("crew"); }},
                           Process{[&] { read("crew"); }}};
  Process{[&] {
    Sender sender{name(), broadcast(6)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(3, patience));
    EXPECT_TRUE(
        throws(ErrorCode::invalid_argument, "is a broadcast", [&] { std::ignore = attach(); }));
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "same delivery",
                       [&] { std::ignore = subscribe({Delivery::latest, "crew"}); }));
    sender.work.stall(20ms);
    sender.send(0, buffers);
    sender.producer.finish();
    finished.await(3);
    EXPECT_TRUE(sender.all_slots_return());
    EXPECT_EQ(sender.producer.status().jobs.done, buffers);
  }}.join();
  EXPECT_EQ(std::count(by_group->begin(), by_group->end(), 1), buffers);
}

TEST_P(Broadcast, a_named_group_is_told_what_it_missed_while_it_had_no_member) {
  const Flag holding;
  Process recorder{[&] {
    Subscriber reader = subscribe({.group = "recorder"});
    EXPECT_EQ(reader.receive(nullptr, patience)->tag(), 0U);
    const Sample unfinished = *reader.receive(nullptr, patience);
    holding.raise();
    linger();
  }};
  const Process publisher{[&] {
    Sender sender{name(), broadcast(8)};
    const auto await_no_subscriber = [&] {
      return eventually([&] { return sender.producer.status().subscriptions.empty(); });
    };
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    sender.send(0, 3);
    holding.await();
    recorder.signal(SIGKILL);
    for (const std::uint64_t missed : {2 + 4, 4}) {
      ASSERT_TRUE(await_no_subscriber());
      sender.send(10, 4);
      Subscriber restarted = subscribe({.group = "recorder"});
      Subscriber stranger = subscribe({.group = missed == 4 ? "one" : "other"});
      sender.send(20);
      EXPECT_EQ(restarted.receive(nullptr, patience)->missed(), missed);
      EXPECT_EQ(stranger.receive(nullptr, patience)->missed(), 0U);
    }
  }};
}

TEST_P(Broadcast, a_buffer_that_its_publisher_keeps_is_not_dropped_for_room) {
  const Process publisher{[&] {
    auto given = broadcast(2);
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    Subscriber reader = subscribe();
    SlotBatch first{sender.prepare(1)};
    const void* memory = first[0].data();
    const Kept kept = first.keep();
    sender.producer.submit(std::move(first));
    sender.send(2, 5);
    EXPECT_EQ(reader.receive(nullptr, patience)->tag(), 1U);
    EXPECT_EQ(sender.work.value(memory, 4), 1U);
  }};
}

TEST_P(Broadcast, slots_return_with_0_1_and_8_readers_some_of_which_never_look) {
  const Process all{[&] {
    Sender sender{name(), broadcast(20)};
    for (const std::size_t count : {0, 1, 8}) {
      std::vector<Subscriber> readers;
      while (readers.size() < count) {
        readers.push_back(
            subscribe({readers.size() % 2 == 0 ? Delivery::latest : Delivery::every}));
      }
      for (std::uint32_t tag = 0; tag < 60; ++tag) {
        sender.send(tag);
        for (std::size_t reader = 1; reader < count; reader += 2) {
          EXPECT_EQ(readers[reader].receive(nullptr, patience)->tag(), tag);
        }
      }
      readers.clear();
      EXPECT_TRUE(sender.all_slots_return());
    }
  }};
}

TEST_P(Broadcast, every_holds_the_producer_back_until_its_kernel_has_finished_or_it_dies) {
  const Flag released;
  Process reader{[&] {
    Work work{GetParam()};
    Subscriber subscriber = subscribe();
    const Sample held = *subscriber.receive(work.stream(), patience);
    work.stall(patience);
    std::ignore = *subscriber.receive(work.stream(), patience);
    released.raise();
    linger();
  }};
  const Process producer{[&] {
    Sender sender{name(), broadcast(3)};
    ASSERT_TRUE(sender.producer.wait_for_consumers(1, patience));
    sender.send(0, 3);
    released.await();
    EXPECT_EQ(sender.producer.acquire(nullptr, 100ms).status(), Status::timed_out);
    EXPECT_EQ(sender.producer.status().consumers.at(0).held_slots.size(), 1U);
    reader.signal(SIGKILL);
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

TEST_P(Broadcast, latest_skips_says_how_many_and_never_slows_the_producer) {
  const Process all{[&] {
    Sender sender{name(), broadcast(3)};
    Subscriber reader = subscribe({Delivery::latest});
    EXPECT_TRUE(throws(ErrorCode::channel_full, "needs 5 slots",
                       [&] { std::ignore = subscribe({Delivery::latest}); }));
    sender.send(0);
    std::optional<Sample> held = *reader.receive(nullptr, patience);
    sender.send(1, 50);
    sender.work.finish();
    EXPECT_EQ(sender.work.value(*held), 0U);
    held.reset();
    const Sample newest = *reader.receive(nullptr, patience);
    EXPECT_EQ(sender.work.value(newest), 50U);
    EXPECT_EQ(newest.missed(), 49U);
  }};
}

TEST_P(Broadcast, a_large_item_that_latest_never_reads_does_not_keep_out_the_next) {
  const Process both{[&] {
    Sender sender{name(), broadcast(6)};
    Subscriber idle = subscribe({Delivery::latest});
    // The first lies in the middle, with too little room on either side.
    std::optional<Slot> wedge = sender.prepare(0);
    for (std::uint32_t tag = 1; tag <= 2; ++tag) {
      Slot large = *sender.producer.acquire(sender.work.stream(), 3 * words * 4, patience);
      sender.work.fill(large, tag);
      sender.producer.submit(std::move(large));
      wedge.reset();
    }
    const Sample newest = *idle.receive(sender.work.stream(), patience);
    EXPECT_EQ(sender.work.value(newest), 2U);
    EXPECT_EQ(newest.missed(), 1U);
  }};
}

TEST_P(Broadcast, drop_oldest_lets_a_slow_subscriber_miss_buffers) {
  const Process all{[&] {
    auto given = broadcast(4);
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    Subscriber reader = subscribe();
    sender.send(0, 30);
    const Sample oldest = *reader.receive(nullptr, patience);
    EXPECT_EQ(sender.work.value(oldest), 26U);
    EXPECT_EQ(oldest.missed(), 26U);
    EXPECT_EQ(sender.producer.status().jobs.cancelled, 26U);
  }};
}

TEST_P(Broadcast, retained_weights_reach_late_joiners_and_a_new_version_spares_the_old) {
  constexpr std::size_t tensors = 3000;
  const Flag published;
  const Flag loaded;
  const auto worker = [&] {
    published.await();
    Work work{GetParam()};
    Subscriber reader = subscribe({.max_held = 2});
    const Sample old = *reader.receive(nullptr, patience);
    loaded.raise();
    const Sample fresh = *reader.receive(nullptr, patience);
    EXPECT_EQ(fresh.sequence(), old.sequence() + 1);
    EXPECT_EQ(fresh.tensors().size(), tensors);
    EXPECT_EQ(work.value(old.data("layer.2999.weight"), 64), 2U);
    EXPECT_EQ(work.value(fresh.data("layer.2999.weight"), 64), 3U);
    loaded.raise();
  };
  const std::array workers{Process{worker}, Process{worker}};
  const Process producer{[&] {
    auto given = broadcast(2);
    given.retain = true;
    given.slot_bytes = tensors * 256;
    given.description_bytes = tensors * 64;
    Sender sender{name(), given};
    for (std::uint32_t version = 1; version <= 3; ++version) {
      Slot slot = sender.prepare(version);
      for (std::size_t layer = 0; layer < tensors; ++layer) {
        slot.add_tensor("layer." + std::to_string(layer) + ".weight", {DType::uint32, {16}});
      }
      sender.producer.submit(std::move(slot));
      if (version == 2) {
        sender.work.finish();
        published.raise();
        loaded.await(2);
      }
    }
    loaded.await(4);
    EXPECT_TRUE(eventually([&] { return sender.producer.status().slots.free == 1; }));
    EXPECT_EQ(subscribe().receive(nullptr, patience)->tag(), 3U);
  }};
}

}  // namespace
}  // namespace baton::test

// Many producers on one channel, and peers that work on another device.
#include <baton/channel.hpp>
#include <baton/subscriber.hpp>

#include "shared/backend/backend.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Clients);

void round_trips(Sender& client, std::uint32_t first_tag, std::uint32_t count) {
  for (std::uint32_t tag = first_tag; tag < first_tag + count; ++tag) {
    client.send(tag);
    EXPECT_EQ(client.collect_served(), tag);
  }
}

TEST_P(Clients, each_collects_its_own_replies_and_the_server_hears_when_all_have_finished) {
  const Flag first_done;
  const Process first{[&] {
    Sender client{name(), GetParam()};
    round_trips(client, 1000, 50);
    client.producer.finish();
    first_done.raise();
  }};
  const Process second{[&] {
    Sender client{name(), GetParam()};
    round_trips(client, 2000, 50);
    first_done.await();
    std::this_thread::sleep_for(50ms);  // A pause is not the end.
    round_trips(client, 3000, 1);
    client.producer.finish();
  }};
  const Process server{[&] {
    auto given = options(8);
    given.expected_producers = 2;
    const Channel channel{name(), given};
    serve();
    EXPECT_EQ(channel.status().jobs.submitted, 101U);
    EXPECT_EQ(channel.status().consumers_lost, 0U);
  }};
}

TEST_P(Clients, a_greedy_or_dead_one_starves_nobody) {
  const Flag hoarding;
  const Flag done;
  Process greedy{[&] {
    Sender client{name(), GetParam()};
    client.send(0);
    std::vector<Slot> hoard;
    while (auto slot = client.producer.acquire(client.work.stream(), 50ms)) {
      hoard.push_back(*std::move(slot));
    }
    EXPECT_EQ(hoard.size(), 3U);
    client.work.stall(patience);
    client.producer.submit(std::move(hoard.back()));
    hoarding.raise();
    linger();
  }};
  const Process modest{[&] {
    hoarding.await();
    Sender client{name(), GetParam()};
    round_trips(client, 100, 20);
    greedy.signal(SIGKILL);
    EXPECT_TRUE(client.all_slots_return());
    EXPECT_TRUE(eventually([&] { return client.producer.status().clients.size() == 1; }));
    round_trips(client, 200, 20);
    EXPECT_EQ(client.producer.status().jobs.lost, 1U);
    done.raise();
  }};
  const Process consumer{[&] { serve(); }};
  const Process owner{[&] {
    const Channel channel{name(), options(8)};
    done.await();
  }};
}

TEST_P(Clients, without_results_its_jobs_outlive_it) {
  const Flag left;
  const Process client{[&] {
    {
      Sender sender{name(), GetParam()};
      sender.work.stall(20ms);
      sender.send(5, 2);
    }
    left.raise();
  }};
  const Process server{[&] {
    auto given = options(8);
    given.results = false;
    const Channel channel{name(), given};
    Work work{GetParam()};
    left.await();
    ASSERT_TRUE(eventually([&] { return channel.status().clients.empty(); }));
    Consumer taker = attach();
    EXPECT_EQ(work.value(*taker.receive(nullptr, patience)), 5U);
    EXPECT_EQ(work.value(*taker.receive(nullptr, patience)), 6U);
  }};
}

TEST_P(Clients, learn_that_the_owner_died_and_are_refused_where_there_is_no_room) {
  const Flag submitted;
  const Process client{[&] {
    Sender sender{name(), GetParam()};
    EXPECT_TRUE(throws(ErrorCode::channel_full, "max_producers",
                       [&] { std::ignore = Producer::attach(name()); }));
    sender.send(1);
    submitted.raise();
    EXPECT_EQ(sender.producer.collect(nullptr).status(), Status::owner_lost);
    EXPECT_EQ(sender.producer.acquire(nullptr).status(), Status::owner_lost);
    EXPECT_EQ(sender.producer.drain(patience), Status::owner_lost);
  }};
  const Process owner{[&] {
    auto given = options(4);
    given.max_producers = 2;
    const Producer producer{name(), given};
    submitted.await();
    die();
  }};
}

TEST_P(Clients, a_dynamic_batch_fills_up_and_is_one_tensor_whether_or_not_its_slots_adjoin) {
  const Process both{[&] {
    Sender sender{name(), options(8)};
    Consumer taker = attach();
    const auto described = [&](std::uint32_t tag) {
      Slot slot = sender.prepare(tag);
      slot.describe({DType::uint32, {4, words / 4}});
      return slot;
    };
    for (const bool adjoin : {true, false}) {
      Slot first = described(10);
      const std::optional<Slot> gap = adjoin ? std::nullopt : std::optional{described(0)};
      Slot second = described(11);
      sender.producer.submit(std::move(first));
      std::thread late{[&] {
        std::this_thread::sleep_for(30ms);
        sender.producer.submit(std::move(second));
      }};
      JobBatch jobs = *taker.receive_batch(sender.work.stream(), 2, patience, patience);
      late.join();
      const Stacked stacked = taker.stack(jobs);
      EXPECT_EQ(stacked.tensor, (TensorInfo{DType::uint32, {2, 4, words / 4}}));
      EXPECT_EQ(stacked.gathered, !adjoin);
      sender.work.add(stacked.data, stacked.tensor.bytes(), 1);
      taker.complete(std::move(jobs));
      EXPECT_EQ(sender.collect_served(), 10U);
      EXPECT_EQ(sender.collect_served(), 11U);
    }
  }};
}

/// Tests whose peers can all live in one process.
class Sharing : public testing::Test {
 protected:
  void open(ChannelOptions options) {
    options.slot_bytes = 256;
    options.backend = Backend::host;
    options.drain_timeout = 0s;
    channel.emplace(name.text, options);
  }
  [[nodiscard]] Sender join() const { return {name.text, Backend::host}; }

  ChannelName name;
  std::optional<Channel> channel;
};

TEST_F(Sharing, a_client_does_not_cancel_the_jobs_of_the_one_it_replaces) {
  open({.results = false, .max_peers = 1});
  join().send(0, 8);
  EXPECT_EQ(join().producer.close(0s), 0U);
  EXPECT_EQ(channel->close(0s), 8U);
}

TEST_F(Sharing, a_client_at_its_share_drops_while_a_consumers_fence_is_open) {
  open({.slots = 8, .results = false, .when_full = WhenFull::drop_oldest});
  Work work{Backend::host};
  Sender client = join();
  Consumer consumer{name.text};
  client.send(0);
  work.stall(patience);
  consumer.complete(*consumer.receive(work.stream(), patience));
  client.send(1, 50);
  work.resume();
  EXPECT_EQ(consumer.receive(nullptr, patience)->tag(), 48U);
  channel->close(0s);
}

TEST_F(Sharing, what_a_latest_subscriber_holds_is_not_counted_against_a_client) {
  open({.slots = 4, .broadcast = true});
  Sender client = join();
  Subscriber reader{name.text, {Delivery::latest}};
  client.send(0);
  const Sample held = *reader.receive(nullptr, patience);
  client.send(1, 50);
  EXPECT_EQ(client.work.value(held), 0U);
}

TEST_F(Sharing, the_end_is_not_announced_while_a_repeatable_job_could_come_back) {
  open({});
  Sender client = join();
  Consumer first{name.text};
  Consumer second{name.text};
  Slot slot = client.prepare(1);
  slot.set_repeatable(1);
  client.producer.submit(std::move(slot));
  client.producer.finish();
  Job job = *first.receive(nullptr, patience);
  EXPECT_EQ(second.receive(nullptr, 100ms).status(), Status::timed_out);
  first.complete(std::move(job));
  EXPECT_EQ(second.receive(nullptr, patience).status(), Status::finished);
}

TEST_P(Clients, a_dead_ones_slots_return_while_a_consumer_is_stuck_on_its_job) {
  const Flag taken;
  const Process client{[&] {
    Sender sender{name(), GetParam()};
    sender.send(1);
    const SlotBatch unsent = *sender.producer.acquire_batch(nullptr, 3, patience);
    taken.await();
    die();
  }};
  const Process server{[&] {
    const Channel channel{name(), options(8)};
    const Job stuck = *attach().receive(nullptr, patience);
    ASSERT_TRUE(eventually([&] { return channel.status().slots.free == 4; }));
    taken.raise();
    EXPECT_TRUE(eventually([&] { return channel.status().slots.free == 7; }));
  }};
}

BATON_ON(Pinning, by_ipc);
BATON_ON_GPU(Placing);

TEST_P(Pinning, a_server_pins_a_host_channel_for_64_clients_without_cuda) {
  constexpr std::uint32_t count = 64;
  std::vector<Process> clients;
  for (std::uint32_t rank = 0; rank < count; ++rank) {
    clients.emplace_back([&, rank] {
      Sender client{name(), Backend::host};
      round_trips(client, rank * 100, 10);
      client.producer.finish();
    });
  }
  const Process server{[&] {
    auto given = options(2 * count);
    given.backend = Backend::host;
    given.expected_producers = count;
    Work work{GetParam()};
    const Channel channel{name(), given};
    Consumer taker = attach({.placement = {list_gpus().front().uuid}});
    std::size_t served = 0;
    while (auto jobs = taker.receive_batch(work.stream(), 32, patience, 500us)) {
      const Stacked stacked = taker.stack(*jobs);
      EXPECT_TRUE(stacked.gathered);
      work.stall(1ms);
      work.add(stacked.data, stacked.tensor.bytes(), 1);
      served += jobs->size();
      taker.complete(std::move(*jobs));
    }
    EXPECT_EQ(served, 10 * count);
  }};
}

void serve_from(const std::string& name, const std::function<Placement()>& placement,
                const ChannelOptions& options) {
  const Process consumer{[&] {
    Consumer taker{name, {.placement = placement()}, patience};
    Work work{options.backend};
    EXPECT_EQ(work.value(taker.constant("c").data(), 4), 9U);
    while (auto job = taker.receive(work.stream())) {
      work.stall(2ms);
      work.add(*job, 1);
      taker.complete(std::move(*job));
    }
  }};
  const Process producer{[&] {
    const std::uint32_t nine = 9;
    ChannelOptions given = options;
    given.constants = {{"c", {DType::uint32, {}}, &nine}};
    Sender sender{name, given};
    round_trips(sender, 0, 10);
  }};
}

TEST_P(Placing, the_copying_mode_brings_jobs_there_and_back) {
  serve_from(name(), [] { return Placement{list_gpus().back().uuid, true}; }, options(4));
}

BATON_ON(TwoGpus, Setting{"two_gpus", Backend::cuda_ipc},
         Setting{"two_gpus_vmm", Backend::cuda_vmm});

TEST_P(TwoGpus, a_consumer_on_the_other_works_by_peer_access) {
  const auto peers = shared<bool>();
  Process{[&] { *peers = list_gpus().size() > 1 && list_gpus()[1].peer_access[0]; }}.join();
  if (!*peers) {
    GTEST_SKIP() << "needs two GPUs with peer access";
  }
  serve_from(name(), [] { return Placement{list_gpus()[1].uuid}; }, options(4));
}

TEST(Routes, follow_the_topology) {
  std::vector<GpuInfo> gpus(3);
  for (int ordinal = 0; ordinal < 3; ++ordinal) {
    gpus[ordinal].ordinal = ordinal;
    gpus[ordinal].uuid = "GPU-" + std::to_string(ordinal);
    gpus[ordinal].peer_access = {ordinal < 2, ordinal < 2, ordinal == 2};
  }
  const auto route = [&](const std::string& home, const Placement& placement) {
    const detail::Route chosen = detail::choose_route(gpus, home, placement);
    return std::pair{chosen.worker, chosen.opener};
  };
  EXPECT_EQ(route("GPU-2", {}), std::pair(2, 2));
  EXPECT_EQ(route("GPU-0", {"GPU-1"}), std::pair(1, 1));
  EXPECT_EQ(route("GPU-0", {"GPU-2", true}), std::pair(2, 0));
  EXPECT_EQ(route("GPU-hidden", {"GPU-1"}), std::pair(1, 1));
  EXPECT_TRUE(throws(ErrorCode::no_device, "no peer access", [&] { route("GPU-0", {"GPU-2"}); }));
  EXPECT_TRUE(throws(ErrorCode::no_device, "cannot see GPU-hidden",
                     [&] { route("GPU-hidden", {"GPU-1", true}); }));
  EXPECT_TRUE(throws(ErrorCode::no_device, "cannot see GPU-7", [&] { route("GPU-0", {"GPU-7"}); }));
}

}  // namespace
}  // namespace baton::test

// Peers that follow a name across restarts of its owner.
#include <baton/subscriber.hpp>
#include <future>

#include "tests/support/jobs.hpp"
#include "tests/support/polling.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Reconnecting);

TEST_P(Reconnecting, a_consumer_serves_each_owner_and_is_told_of_each_change) {
  constexpr unsigned owners = 4;
  const Flag told;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach({.reconnect = true});
    const int fd = taker.fileno();
    for (unsigned owner = 0; owner < owners; ++owner) {
      Job job = *taker.receive(work.stream(), patience);
      work.add(job, 1);
      taker.complete(std::move(job));
      Status ending = Status::finished;
      while (ending == Status::finished) {
        ending = taker.receive(nullptr, patience).status();
      }
      EXPECT_EQ(ending, owner % 2 == 0 ? Status::owner_lost : Status::closed);
      EXPECT_TRUE(stays_quiet(fd));
      EXPECT_EQ(taker.receive(nullptr, 0s).status(), Status::timed_out);
      told.raise();
      if (owner + 1 < owners) {
        ASSERT_TRUE(becomes_readable(fd));
        ASSERT_EQ(taker.receive(nullptr, patience).status(), Status::reconnected);
        EXPECT_EQ(taker.fileno(), fd);
        ASSERT_TRUE(becomes_readable(fd));
      }
    }
  }};
  for (unsigned number = 0; number < owners; ++number) {
    Process owner{[&] {
      Sender sender{name(), options(2)};
      sender.send(number);
      EXPECT_EQ(sender.collect_served(), number);
      if (number % 2 == 0) {
        die();
      }
    }};
    EXPECT_EQ(owner.join(), number % 2 == 0);
    told.await(number + 1);
  }
}

BATON_ON(Following, on_host);

ChannelOptions for_clients(ChannelOptions given) {
  given.max_producers = 2;
  given.drain_timeout = 0s;
  return given;
}

TEST_P(Following, a_client_keeps_its_results_and_lets_go_of_the_old_channel) {
  const Process process{[&] {
    std::optional<Producer> owner{std::in_place, name(), for_clients(options(4))};
    Producer client = *Producer::attach(name(), {.drain_timeout = 0s, .reconnect = true}, patience);
    const int slots = client.acquire_fileno();
    std::optional<Slot> old = *client.acquire(nullptr, patience);
    client.submit(*client.acquire(nullptr, patience));
    {
      Consumer consumer = attach();
      consumer.complete(*consumer.receive(nullptr, patience));
    }
    owner.reset();
    EXPECT_EQ(client.acquire(nullptr, 0s).status(), Status::collect_first);
    EXPECT_EQ(client.collect(nullptr, patience)->outcome(), Outcome::done);
    EXPECT_EQ(client.acquire(nullptr, 0s).status(), Status::closed);
    EXPECT_FALSE(client.is_open());
    EXPECT_TRUE(stays_quiet(slots));

    owner.emplace(name(), for_clients(options(4)));
    EXPECT_TRUE(becomes_readable(slots));
    EXPECT_EQ(client.acquire(nullptr, patience).status(), Status::reconnected);
    EXPECT_TRUE(
        throws(ErrorCode::closed, "earlier owner", [&] { client.submit(std::move(*old)); }));
    const std::size_t with_both = count_mappings(getpid(), "/dev/shm/");
    old.reset();
    EXPECT_LT(count_mappings(getpid(), "/dev/shm/"), with_both);
    EXPECT_TRUE(client.acquire(nullptr, patience));

    client.finish();
    owner.reset();
    for (int call = 0; call < 2; ++call) {
      EXPECT_EQ(client.collect(nullptr, 0s).status(), Status::closed);
    }
  }};
}

TEST_P(Following, a_job_of_an_earlier_owner_can_still_be_ended) {
  const Process process{[&] {
    std::optional<Sender> owner{std::in_place, name(), for_clients(options(4))};
    Consumer taker = attach({.reconnect = true});
    owner->send(1, 2);
    Job first = *taker.receive(nullptr, patience);
    Job second = *taker.receive(nullptr, patience);
    owner.reset();
    EXPECT_EQ(taker.receive(nullptr, patience).status(), Status::closed);
    taker.complete(std::move(first));
    owner.emplace(name(), options(2));
    EXPECT_EQ(taker.receive(nullptr, patience).status(), Status::reconnected);
    EXPECT_EQ(owner->work.value(second), 2);
    EXPECT_EQ(taker.reallocate(second, 1), Status::closed);
    taker.complete(std::move(second));
    EXPECT_EQ(owner->producer.status().slots.free, 2);
  }};
}

TEST_P(Following, the_wait_for_an_owner_ends_on_an_interrupt_an_unfit_channel_or_leaving) {
  const Process process{[&] {
    auto broadcast = options(2);
    broadcast.broadcast = true;
    broadcast.results = false;
    std::optional<Producer> owner{std::in_place, name(), broadcast};
    Subscriber reader{name(), {.reconnect = true}, patience};
    const auto next = [&] { return reader.receive(nullptr, patience).status(); };
    owner.reset();
    EXPECT_EQ(next(), Status::closed);
    const int fd = reader.fileno();
    reader.interrupt();
    EXPECT_TRUE(is_readable(fd));
    EXPECT_EQ(next(), Status::interrupted);
    EXPECT_FALSE(is_readable(fd));

    owner.emplace(name(), options(2));
    EXPECT_THROW(next(), Error);
    owner.reset();
    auto waiting = std::async(std::launch::async, next);
    EXPECT_EQ(waiting.wait_for(100ms), std::future_status::timeout);
    reader.leave();
    EXPECT_EQ(waiting.get(), Status::closed);
    EXPECT_TRUE(is_readable(fd));
  }};
}

TEST_P(Following, threads_that_share_a_consumer_take_each_job_once_and_nothing_piles_up) {
  const Process process{[&] {
    std::optional<Sender> owner{std::in_place, name(), options(2)};
    Consumer taker = attach({.reconnect = true});
    EXPECT_GE(taker.fileno(), 0);
    std::atomic<bool> is_over{false};
    const auto serve = [&] {
      Work work{GetParam()};
      while (!is_over) {
        if (auto job = taker.receive(nullptr, 20ms)) {
          work.add(*job, 1);
          taker.complete(*std::move(job));
        }
      }
    };
    const std::array<std::jthread, 3> threads{std::jthread{serve}, std::jthread{serve},
                                              std::jthread{serve}};
    std::size_t at_first = 0;
    for (std::uint32_t life = 0; life < 30; ++life) {
      owner->send(life);
      EXPECT_EQ(owner->collect_served(), life);
      at_first = life == 0 ? count_descriptors() : at_first;
      EXPECT_TRUE(eventually([&] { return count_descriptors() <= at_first + 2; }));
      owner.emplace(name(), options(2));
    }
    is_over = true;
  }};
}

}  // namespace
}  // namespace baton::test

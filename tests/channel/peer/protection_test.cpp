// What is mapped read-only, and what outlives the process that wrote it.
#include <unistd.h>

#include <baton/channel.hpp>
#include <baton/subscriber.hpp>
#include <climits>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON(Protection, on_host, by_socket, by_vmm);

/// Passes if the hardware stops a write. On a GPU, that ends the process's use of CUDA.
testing::AssertionResult cannot_write(Backend backend, Work& work, const void* memory) {
  void* const target = const_cast<void*>(memory);
  if (backend != Backend::host) {
    return throws(ErrorCode::cuda, "illegal", [&] {
      work.fill(target, 4, 666);
      work.finish();
    });
  }
  // The kernel meets the same protection as a store, and reports it without a signal.
  const bool refused = getcwd(static_cast<char*>(target), PATH_MAX) == nullptr && errno == EFAULT;
  return refused ? testing::AssertionSuccess() : testing::AssertionFailure() << "it was written";
}

TEST_P(Protection, a_consumer_can_write_its_job_but_not_a_constant) {
  const Flag tried;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    Job job = *taker.receive(work.stream(), patience);
    work.add(job, 1);
    taker.complete(std::move(job));
    ASSERT_TRUE(taker.flush(patience));
    EXPECT_EQ(work.value(taker.constant("c").data(), 4), 9U);
    EXPECT_TRUE(cannot_write(GetParam(), work, taker.constant("c").data()));
    tried.raise();
  }};
  const Process producer{[&] {
    const std::uint32_t nine = 9;
    auto given = options(1);
    given.constants = {{"c", {DType::uint32, {}}, &nine}};
    Sender sender{name(), given};
    sender.send(1);
    sender.collect_served();
    tried.await();
    const Constant constant = sender.producer.constant("c");
    EXPECT_EQ(sender.work.value(constant.data(), 4), 9U);
    EXPECT_TRUE(cannot_write(GetParam(), sender.work, constant.data())) << "even by the owner";
  }};
}

TEST_P(Protection, a_subscriber_cannot_write_what_the_others_read) {
  const Flag tried;
  const Process vandal{[&] {
    Work work{GetParam()};
    const Sample sample = *Subscriber{name(), {}, patience}.receive(work.stream(), patience);
    EXPECT_TRUE(cannot_write(GetParam(), work, sample.data()));
    tried.raise();
  }};
  const Process producer{[&] {
    auto given = options(2);
    given.broadcast = given.retain = true;
    Sender sender{name(), given};
    sender.send(7);
    tried.await();
    Subscriber reader{name(), {}, patience};
    EXPECT_EQ(sender.work.value(*reader.receive(sender.work.stream(), patience)), 7U);
  }};
}

TEST_P(Protection, retained_data_outlives_its_writer_and_a_lease_outlives_the_owner) {
  Process owner{[&] {
    auto given = options(2);
    given.broadcast = given.retain = true;
    const Channel channel{name(), given};
    linger();
  }};
  Process writer{[&] {
    Sender client{name(), GetParam()};
    client.send(7);
    ASSERT_TRUE(client.producer.flush(patience));
    die();
  }};
  EXPECT_TRUE(writer.join());
  EXPECT_TRUE(eventually([&] { return inspect(name()).value().clients.empty(); }));
  const Flag holding;
  const Flag replaced;
  const Flag read;
  const Process reader{[&] {
    Work work{GetParam()};
    Subscriber late{name(), {}, patience};
    const Sample sample = *late.receive(work.stream(), patience);
    holding.raise();
    EXPECT_EQ(late.receive(work.stream(), patience).status(), Status::owner_lost);
    replaced.await();
    EXPECT_EQ(work.value(sample), 7U);
    read.raise();
  }};
  holding.await();
  owner.signal(SIGKILL);
  owner.join();
  // It would be given the dead owner's memory, had that been freed.
  const Process successor{[&] {
    Sender sender{name(), options(2)};
    sender.send(8, 2);
    sender.work.finish();
    replaced.raise();
    read.await();
  }};
}

}  // namespace
}  // namespace baton::test

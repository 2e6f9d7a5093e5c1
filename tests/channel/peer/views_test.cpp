// Views that outlive their lease, and endpoints that leave while others use them.
#include <baton/channel.hpp>
#include <baton/shared_lease.hpp>
#include <baton/subscriber.hpp>
#include <future>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Views);

TEST_P(Views, a_view_keeps_its_slot_until_it_and_its_streams_work_are_gone) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    Work reader{GetParam()};
    Consumer taker = attach();
    sender.send(7);
    SharedLease job{*taker.receive(nullptr, patience)};
    EXPECT_TRUE(job.is<JobView>() && job.is<SlotView>() && !job.is<WriteView>());
    const void* data = job.slot<JobView>(0).data();
    auto view = job.view();
    job.complete(taker);
    EXPECT_TRUE(throws(ErrorCode::misuse, "handed on", [&] { std::ignore = job.view(); }));
    EXPECT_EQ(sender.collect().outcome(), Outcome::done);
    EXPECT_EQ(taker.viewed(), 1U);
    EXPECT_EQ(sender.producer.acquire(nullptr, 50ms).status(), Status::timed_out);
    EXPECT_EQ(reader.value(data, words * 4), 7U);

    view->add_stream(reader.stream());
    reader.stall(patience);
    view.reset();
    EXPECT_EQ(taker.viewed(), 0U);
    EXPECT_EQ(sender.producer.acquire(nullptr, 50ms).status(), Status::timed_out);
    reader.resume();
    EXPECT_TRUE(sender.producer.acquire(nullptr, patience));
  }};
}

TEST_P(Views, a_lease_without_views_keeps_nothing_and_refuses_the_wrong_ending) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    Consumer taker = attach();
    SharedLease slot{sender.prepare(3)};
    EXPECT_TRUE(throws(ErrorCode::misuse, "only jobs", [&] { slot.complete(taker); }));
    slot.submit(sender.producer);
    SharedLease job{*taker.receive(nullptr, patience)};
    EXPECT_TRUE(throws(ErrorCode::misuse, "only slots", [&] { job.submit(sender.producer); }));
    job.release();
    EXPECT_EQ(sender.collect().outcome(), Outcome::failed);
    EXPECT_TRUE(sender.producer.acquire(nullptr, patience));
  }};
}

TEST_P(Views, a_wait_that_views_make_hopeless_says_so) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    auto view = SharedLease{sender.prepare(1)}.view();
    EXPECT_EQ(sender.producer.acquire(nullptr, patience).status(), Status::exhausted);
    view.reset();
    EXPECT_TRUE(sender.producer.acquire(nullptr, patience));
  }};
}

TEST_P(Views, leaving_ends_other_threads_waits_and_refuses_later_calls) {
  const Process process{[&] {
    Sender sender{name(), options(1)};
    Consumer taker = attach();
    sender.send(5);
    SharedLease job{*taker.receive(nullptr, patience)};
    auto receiving = std::async([&] { return taker.receive(nullptr, patience).status(); });
    EXPECT_EQ(receiving.wait_for(50ms), std::future_status::timeout);
    taker.leave();
    EXPECT_EQ(receiving.get(), Status::closed);
    EXPECT_EQ(taker.receive(nullptr, patience).status(), Status::closed);
    EXPECT_TRUE(throws(ErrorCode::closed, name(), [&] { job.complete(taker); }));
    EXPECT_EQ(sender.work.value(job.slot(0)), 5U);

    Producer& producer = sender.producer;
    auto collecting = std::async([&] { return producer.collect(nullptr, patience).status(); });
    EXPECT_EQ(collecting.wait_for(50ms), std::future_status::timeout);
    producer.leave();
    EXPECT_EQ(collecting.get(), Status::closed);
    EXPECT_EQ(producer.acquire(nullptr, patience).status(), Status::closed);
    EXPECT_EQ(producer.close(), 0U);
    EXPECT_TRUE(throws(ErrorCode::closed, name(), [&] { std::ignore = producer.status(); }));
    EXPECT_FALSE(inspect(name()));
  }};
}

}  // namespace
}  // namespace baton::test

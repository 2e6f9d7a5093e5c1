// Memory that grows under a budget: who gets it, who waits, and what is refused.
#include <baton/channel.hpp>
#include <baton/subscriber.hpp>
#include <cstring>
#include <random>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

BATON_ON_EACH_BACKEND(Budget);

TEST_P(Budget, carries_any_size_up_to_itself_and_refuses_more_with_the_numbers) {
  const Process consumer{[&] { serve(); }};
  const Process producer{[&] {
    Sender sender{name(), growing(4, 32 * mib)};
    const std::size_t pool = sender.producer.status().memory.allocated;
    EXPECT_LE(pool, 2 * mib);
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "33554433 bytes",
                       [&] { std::ignore = sender.producer.acquire(nullptr, 32 * mib + 1); }));
    std::uint32_t tag = 0;
    for (const std::size_t bytes : {4UL, 70'000UL, 32 * mib, 1000UL, 31 * mib, 3 * mib}) {
      sender.send_sized(++tag, bytes);
      const MemoryStatus memory = sender.producer.status().memory;
      EXPECT_GE(memory.in_use, bytes);
      EXPECT_LE(memory.allocated, memory.allowed);
      EXPECT_EQ(memory.allowed, pool + 32 * mib);
      EXPECT_EQ(sender.collect_served(), tag);
    }
  }};
}

TEST_P(Budget, blocks_a_sender_until_a_consumer_makes_room) {
  const Process owner{[&] {
    auto given = growing(8, 8 * mib);
    given.results = false;
    Sender sender{name(), given};
    Consumer taker = attach();
    sender.send_sized(1, 4 * mib);
    sender.send_sized(2, 4 * mib);
    EXPECT_EQ(sender.producer.acquire(nullptr, 4 * mib, 100ms).status(), Status::timed_out);
    EXPECT_EQ(sender.producer.status().slots.free, 6U);
    taker.complete(*taker.receive(nullptr, patience));
    sender.send_sized(3, 4 * mib);
    for (const std::uint32_t tag : {2U, 3U}) {
      Job job = *taker.receive(nullptr, patience);
      EXPECT_EQ(sender.work.value(job), tag);
      taker.complete(std::move(job));
    }
  }};
}

TEST_P(Budget, is_not_reused_while_a_consumers_kernel_is_still_to_read_it) {
  const Process owner{[&] {
    auto given = growing(8, 4 * mib);
    given.results = false;
    Sender sender{name(), given};
    Work late{GetParam()};
    Consumer taker = attach();
    sender.send_sized(1, 4 * mib);
    Job job = *taker.receive(late.stream(), patience);
    late.stall(patience);
    taker.complete(std::move(job));
    EXPECT_EQ(sender.producer.acquire(nullptr, mib, 400ms).status(), Status::timed_out);
    late.resume();
    EXPECT_TRUE(sender.producer.acquire(nullptr, mib, patience));
  }};
}

TEST_P(Budget, serves_large_items_although_small_ones_never_stop_coming) {
  const Flag large_done;
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    while (auto job = taker.receive(work.stream())) {
      ASSERT_EQ(work.value(*job), job->tag());
      taker.complete(std::move(*job));
    }
  }};
  const Process small{[&] {
    Sender client{name(), GetParam()};
    std::mt19937 random{5};
    for (std::uint32_t tag = 100; large_done.count() == 0; ++tag) {
      client.send_sized(tag, std::size_t{1000} << random() % 11);
    }
    large_done.raise();
  }};
  const Process large{[&] {
    auto given = growing(1024, 16 * mib);
    given.results = false;
    given.max_producers = 2;
    Sender sender{name(), given};
    ASSERT_TRUE(eventually([&] { return sender.producer.status().jobs.submitted > 300; }));
    for (std::uint32_t tag = 0; tag < 6; ++tag) {
      sender.send_sized(tag, tag == 5 ? 16 * mib : 11 * mib);
      const MemoryStatus memory = sender.producer.status().memory;
      EXPECT_LE(memory.allocated, memory.allowed);
    }
    large_done.raise();
    large_done.await(2);
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

TEST_P(Budget, leaves_room_for_results_that_are_larger_than_their_jobs) {
  const Process consumer{[&] {
    Work work{GetParam()};
    Consumer taker = attach();
    while (auto job = taker.receive(work.stream())) {
      const void* const input = job->data();
      const std::size_t input_bytes = job->capacity();
      ASSERT_EQ(taker.reallocate(*job, 3 * input_bytes, patience), Status::ok);
      work.fill(*job, static_cast<std::uint32_t>(job->tag()) + 1);
      work.finish();
      EXPECT_EQ(work.value(input, input_bytes), job->tag()) << "the input stays readable";
      taker.complete(std::move(*job));
    }
  }};
  const Process producer{[&] {
    auto given = growing(64, 16 * mib);
    given.leave_room_for_results = true;
    Sender sender{name(), given};
    std::uint32_t sent = 0;
    for (std::uint32_t collected = 0; collected < 40;) {
      auto slot =
          sent < 40 ? sender.producer.acquire(sender.work.stream(), 2 * mib, 0s) : Status::finished;
      if (slot) {
        slot->set_tag(sent);
        sender.work.fill(*slot, sent++);
        sender.producer.submit(std::move(*slot));
      } else if (sent > collected) {
        const Result result = sender.collect();
        EXPECT_GE(result.capacity(), 6 * mib);
        EXPECT_EQ(sender.work.value(result), ++collected);
      }
    }
  }};
}

TEST_P(Budget, does_not_let_a_retained_buffer_block_its_successor) {
  const Process owner{[&] {
    auto given = growing(4, 8 * mib);
    given.broadcast = given.retain = true;
    Sender sender{name(), given};
    for (std::uint32_t tag = 0; tag < 4; ++tag) {
      sender.send_sized(tag, 6 * mib);
    }
    sender.work.finish();
    Subscriber late{name(), {}, patience};
    EXPECT_EQ(sender.work.value(*late.receive(nullptr, patience)), 3U);
  }};
}

TEST_P(Budget, does_not_let_kept_jobs_block_a_sender_or_use_up_the_chunks) {
  const Process owner{[&] {
    auto given = growing(200, 2 * mib);
    given.results = false;
    Sender sender{name(), given};
    Consumer taker = attach();
    const std::size_t descriptors = count_descriptors();
    const std::size_t bytes = on_gpu() ? 2 * mib : mib / 16;
    std::vector<Kept> kept;
    for (std::uint32_t tag = 0; tag < 190; ++tag) {
      sender.send_sized(tag, bytes);
      kept.push_back(taker.complete_and_keep(*taker.receive_batch(nullptr, 1, patience)));
    }
    EXPECT_GE(sender.producer.status().memory.allocated, 190 * bytes);
    EXPECT_LT(count_descriptors(), descriptors + 80) << "the owner has one for each chunk";
  }};
}

TEST_P(Budget, is_kept_by_dropping_the_oldest_if_the_channel_says_so) {
  const Process owner{[&] {
    auto given = growing(64, 8 * mib);
    given.results = false;
    given.when_full = WhenFull::drop_oldest;
    Sender sender{name(), given};
    for (std::uint32_t tag = 0; tag < 10; ++tag) {
      sender.send_sized(tag, 4 * mib);
    }
    Consumer taker = attach();
    const Job first = *taker.receive(nullptr, patience);
    EXPECT_GE(first.tag(), 8U);
    EXPECT_EQ(sender.work.value(first), first.tag());
  }};
}

TEST_P(Budget, also_holds_host_data_long_notes_and_a_thousand_descriptions) {
  const std::vector<std::byte> note(100'000, std::byte{7});
  const std::vector<std::byte> reply(300'000, std::byte{9});
  const Process consumer{[&] {
    Consumer taker = attach();
    Job job = *taker.receive(nullptr, patience);
    EXPECT_TRUE(std::ranges::equal(job.user_bytes(), note));
    EXPECT_STREQ(job.host_data<char>(), "on the host");
    ASSERT_EQ(job.tensors().size(), 1000U);
    EXPECT_EQ(job.data<char>("999"), job.data<char>() + std::size_t{999} * 256);
    job.set_reply(reply);
    taker.complete(std::move(job));
  }};
  const Process producer{[&] {
    Sender sender{name(), growing(1, 8 * mib)};
    Slot slot = *sender.producer.acquire(nullptr, mib, patience);
    ASSERT_EQ(sender.producer.reallocate_host(slot, 5000), Status::ok);
    std::memcpy(slot.host_data(), "on the host", 12);
    slot.set_user_bytes(note);
    for (int tensor = 0; tensor < 1000; ++tensor) {
      slot.add_tensor(std::to_string(tensor), {DType::uint8, {3}});
    }
    sender.producer.submit(std::move(slot));
    EXPECT_TRUE(std::ranges::equal(sender.collect().reply(), reply));
    const Slot next = *sender.producer.acquire(nullptr, patience);
    EXPECT_EQ(next.host_capacity() + next.user_bytes().size() + next.tensors().size(), 0U);
  }};
}

TEST_P(Budget, is_overdrawn_for_the_job_that_later_results_wait_behind) {
  const Process owner{[&] {
    auto given = growing(4, 8 * mib);
    given.ordered = true;
    Sender sender{name(), given};
    Consumer slow = attach();
    Consumer quick = attach();
    sender.send_sized(1, 0);
    Job first = *slow.receive(nullptr, patience);
    sender.send_sized(2, 0);
    Job second = *quick.receive(nullptr, patience);
    ASSERT_EQ(quick.reallocate(second, 8 * mib, patience), Status::ok);
    quick.complete(std::move(second));
    ASSERT_EQ(slow.reallocate(first, 2 * mib, patience), Status::ok);
    slow.complete(std::move(first));
    EXPECT_EQ(sender.collect().tag(), 1U);
    EXPECT_EQ(sender.collect().tag(), 2U);
  }};
}

TEST_P(Budget, is_overdrawn_for_the_jobs_of_a_producer_that_drains_before_it_collects) {
  const Process owner{[&] {
    Sender sender{name(), growing(4, 8 * mib)};
    Consumer taker = attach();
    const std::jthread serving{[&] {
      for (int job = 0; job < 3; ++job) {
        Job taken = *taker.receive(nullptr, patience);
        ASSERT_EQ(taker.reallocate(taken, 6 * mib, patience), Status::ok);
        taker.complete(std::move(taken));
      }
    }};
    for (std::uint32_t tag = 0; tag < 3; ++tag) {
      sender.send_sized(tag, 0);
    }
    ASSERT_EQ(sender.producer.drain(10s), Status::ok);
    for (int result = 0; result < 3; ++result) {
      EXPECT_EQ(sender.collect().capacity(), 6 * mib);
    }
  }};
}

BATON_ON(Card, by_vmm);

TEST_P(Card, that_is_out_of_memory_gives_an_error_and_the_channel_goes_on) {
  const Process owner{[&] {
    constexpr std::size_t more_than_any_card = std::size_t{1} << 40;
    Sender sender{name(), growing(2, more_than_any_card)};
    EXPECT_TRUE(throws(ErrorCode::out_of_memory, "in use", [&] {
      std::ignore = sender.producer.acquire(nullptr, more_than_any_card, patience);
    }));
    sender.send_sized(1, mib);
    EXPECT_EQ(sender.work.value(*attach().receive(nullptr, patience)), 1U);
  }};
}

BATON_ON(TwoSides, by_vmm);

TEST_P(TwoSides, do_not_deadlock_consumers_that_each_hold_what_the_other_waits_for) {
  const Process owner{[&] {
    Sender sender{name(), growing(4, 8 * mib)};
    Consumer one = attach();
    Consumer other = attach();
    sender.send_sized(1, 0);
    Job first = *one.receive(nullptr, patience);
    sender.send_sized(2, 0);
    Job second = *other.receive(nullptr, patience);
    ASSERT_EQ(one.reallocate(first, 8 * mib, patience), Status::ok);
    ASSERT_EQ(other.reallocate_host(second, 8 * mib, patience), Status::ok);
    const std::jthread waiter{
        [&] { EXPECT_EQ(other.reallocate(second, 2 * mib, patience), Status::ok); }};
    EXPECT_EQ(one.reallocate_host(first, 2 * mib, patience), Status::ok);
    one.complete(std::move(first));
    EXPECT_EQ(sender.collect().tag(), 1U);
  }};
}

TEST(Limits, a_single_slot_that_is_retained_refuses_a_second_buffer) {
  const ChannelName name;
  Sender sender{name.text,
                {.slots = 1, .backend = Backend::host, .broadcast = true, .retain = true}};
  sender.send_sized(1, 1000);
  EXPECT_TRUE(throws(ErrorCode::invalid_argument, "slots = 2",
                     [&] { std::ignore = sender.producer.acquire(nullptr, patience); }));
  EXPECT_EQ(sender.work.value(*Subscriber{name.text}.receive(nullptr, patience)), 1U);
}

TEST(Limits, a_broadcast_has_256_readers_and_a_channel_1024_peers) {
  const ChannelName name;
  const Process owner{[&] {
    raise_descriptor_limit();
    Sender sender{name.text,
                  {.slots = 4,
                   .backend = Backend::host,
                   .broadcast = true,
                   .max_peers = limits::peers,
                   .drain_timeout = 0s}};
    std::vector<Subscriber> readers;
    for (std::size_t peer = 0; peer < limits::peers; ++peer) {
      readers.emplace_back(
          name.text, SubscriberOptions{.group = std::to_string(peer % limits::subscriptions)});
    }
    EXPECT_THROW((Subscriber{name.text, {.group = "0"}}), Error);
    sender.send_sized(7, 1000);
    for (Subscriber& reader : std::span{readers}.last(limits::subscriptions)) {
      EXPECT_EQ(sender.work.value(*reader.receive(nullptr, patience)), 7U);
    }
    EXPECT_TRUE(sender.all_slots_return());
  }};
}

}  // namespace
}  // namespace baton::test

#pragma once

#include "tests/support/processes.hpp"
#include "tests/support/work.hpp"

namespace baton::test {

/// A producer whose jobs are filled with their own tag.
struct Sender {
  Sender(const std::string& name, const ChannelOptions& options)
      : work{options.backend}, producer{name, options} {}

  /// As a client.
  Sender(const std::string& name, Backend backend)
      : work{backend}, producer{*Producer::attach(name, {.drain_timeout = 0s}, patience)} {}

  Slot prepare(std::uint32_t tag) {
    Slot slot = *producer.acquire(work.stream(), patience);
    slot.set_tag(tag);
    work.fill(slot, tag);
    return slot;
  }

  void send_sized(std::uint32_t tag, std::size_t bytes) {
    Slot slot = *producer.acquire(work.stream(), bytes, patience);
    EXPECT_GE(slot.capacity(), bytes);
    slot.set_tag(tag);
    work.fill(slot, tag);
    producer.submit(std::move(slot));
  }

  void send(std::uint32_t first_tag, std::uint32_t count = 1) {
    for (std::uint32_t tag = first_tag; tag < first_tag + count; ++tag) {
      producer.submit(prepare(tag));
    }
  }

  Result collect() { return *producer.collect(work.stream(), patience); }

  /// Collects a job to which exactly 1 was added, and returns its tag.
  std::uint64_t collect_served() {
    const Result result = collect();
    EXPECT_EQ(result.outcome(), Outcome::done) << result.message();
    EXPECT_EQ(work.value(result), result.tag() + 1);
    return result.tag();
  }

  bool all_slots_return() {
    return eventually([&] {
      const SlotCounts slots = producer.status().slots;
      return slots.free == slots.total;
    });
  }

  Work work;
  Producer producer;
};

}  // namespace baton::test

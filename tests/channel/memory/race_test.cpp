// Races for memory, each held at the step where it is decided.
#include <baton/channel.hpp>
#include <climits>

#include "shared/protocol/handshake.hpp"
#include "shared/util/step.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

/// The monitor frees an idle chunk in three moves: it seals it, releases it, and frees its entry.
constexpr int moves_to_free = 3;

std::atomic<std::thread::id> carver;
std::atomic<int> moves_begun{0};
std::atomic<int> moves_allowed{0};
std::atomic<int> moves_during_carve{0};

bool monitor_has_made(int moves) {
  return eventually([&] { return moves_begun >= std::min(moves + 1, moves_to_free); });
}

/// Holds the monitor before each move that is not yet allowed. When the carver has chosen a piece
/// and is about to name it, allows `moves_during_carve` more.
void schedule(const char* name) {
  const std::string_view step = name;
  if (std::this_thread::get_id() != carver.load() && step == "chunk.move") {
    EXPECT_TRUE(eventually([move = ++moves_begun] { return move <= moves_allowed; }));
  } else if (const int more = step == "chunk.carve" ? moves_during_carve.exchange(0) : 0) {
    EXPECT_TRUE(monitor_has_made(moves_allowed += more));
    std::this_thread::sleep_for(20ms);
  }
}

BATON_ON(CarveAndFree, on_host, by_vmm);

TEST_P(CarveAndFree, in_any_order_leave_the_job_its_memory) {
  std::vector<Process> schedules;
  for (int before = 0; before < moves_to_free; ++before) {
    for (int during = 0; before + during <= moves_to_free; ++during) {
      schedules.emplace_back([&] {
        SCOPED_TRACE(std::to_string(before) + " moves before, " + std::to_string(during) +
                     " during");
        const ChannelName own;
        auto given = growing(2, 16 * mib);
        given.results = false;
        Sender sender{own.text, given};
        Consumer taker{own.text};
        sender.send_sized(1, 2 * mib);
        taker.complete(*taker.receive(nullptr, patience));

        carver = std::this_thread::get_id();
        moves_allowed = before;
        moves_during_carve = during;
        detail::step_hook = schedule;
        ASSERT_TRUE(monitor_has_made(before));
        sender.send_sized(2, 2 * mib);
        moves_allowed = INT_MAX;
        // Time for the monitor to free the chunk, if it wrongly would.
        std::this_thread::sleep_for(600ms);
        EXPECT_GE(sender.producer.status().memory.allocated, 2 * mib);
        EXPECT_EQ(sender.work.value(*taker.receive(nullptr, patience)), 2U);
      });
    }
  }
}

BATON_ON(Race, on_host);

TEST_P(Race, for_the_last_room_does_not_cost_a_note_its_memory) {
  const Process owner{[&] {
    auto given = growing(4, 8 * mib);
    given.max_producers = 2;
    Sender writer{name(), given};
    static Sender* rival = nullptr;
    Sender client{name(), GetParam()};
    rival = &client;
    const Slot slot = *writer.producer.acquire(nullptr, patience);
    // The writer has seen room, and is about to charge its chunk.
    detail::step_hook = [](const char* step) {
      if (std::string_view{step} == "chunk.claim") {
        detail::step_hook = nullptr;
        rival->send_sized(1, 8 * mib);
      }
    };
    const std::vector note(10'000, std::byte{7});
    slot.set_user_bytes(note);
    EXPECT_EQ(writer.producer.status().jobs.submitted, 1U);
    EXPECT_TRUE(std::ranges::equal(slot.user_bytes(), note));
    client.producer.close();
  }};
}

TEST_P(Race, with_an_owner_that_is_slow_to_listen_only_delays_a_new_chunk) {
  const Process owner{[&] {
    Channel channel{name(), growing(4, 8 * mib)};
    Sender client{name(), GetParam()};
    detail::step_hook = [](const char* step) {
      if (std::string_view{step} == "socket.rename") {
        std::this_thread::sleep_for(detail::least_answer_time + 500ms);
      }
    };
    const Slot slot = *client.producer.acquire(nullptr, patience);
    EXPECT_EQ(client.producer.reallocate(slot, mib, patience), Status::ok);
  }};
}

/// The client has yet to map the result's chunk.
void return_result_in_new_chunk(Sender& client, Consumer& taker) {
  client.send_sized(1, 0);
  Job job = *taker.receive(nullptr, patience);
  ASSERT_EQ(taker.reallocate(job, mib, patience), Status::ok);
  client.work.fill(job, 2);
  taker.complete(std::move(job));
}

TEST_P(Race, with_the_close_leaves_a_client_the_result_that_it_is_collecting) {
  const Process owner{[&] {
    Channel channel{name(), growing(4, 8 * mib)};
    Sender client{name(), GetParam()};
    Consumer taker = attach();
    return_result_in_new_chunk(client, taker);
    // The close begins when the client has claimed the result, and has yet to ask for its memory.
    static std::function<void()> close;
    std::jthread closer;
    close = [&] {
      closer = std::jthread{[&] { channel.close(); }};
      eventually([&] { return client.producer.acquire(nullptr, 0s).status() == Status::closed; });
      std::this_thread::sleep_for(50ms);
    };
    detail::step_hook = [](const char* step) {
      if (std::string_view{step} == "chunk.fetch") {
        detail::step_hook = nullptr;
        close();
      }
    };
    EXPECT_EQ(client.collect_served(), 1U);
    EXPECT_TRUE(closer.joinable());
  }};
}

TEST_P(Race, with_the_close_leaves_an_idle_client_its_result) {
  const Process owner{[&] {
    Channel channel{name(), growing(4, 8 * mib)};
    Sender client{name(), GetParam()};
    Consumer taker = attach();
    return_result_in_new_chunk(client, taker);
    channel.close();
    EXPECT_EQ(client.collect_served(), 1U);
  }};
}

}  // namespace
}  // namespace baton::test

// Interleaves a peer that carves from an idle chunk with the monitor that frees it. The monitor
// makes three moves: it seals the chunk, releases it, and frees its entry.
#include <climits>

#include "shared/util/step.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

constexpr int moves_to_free = 3;

std::thread::id carver;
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
  if (std::this_thread::get_id() != carver && step == "chunk.move") {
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

}  // namespace
}  // namespace baton::test

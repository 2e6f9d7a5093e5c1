// An owner that may open no more files says so to its peers, and goes on once it may.
#include <fcntl.h>
#include <sys/resource.h>

#include <algorithm>
#include <baton/channel.hpp>
#include <baton/support/descriptor.hpp>
#include <filesystem>

#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

/// Takes all of this process's descriptors but `left`.
std::vector<support::Descriptor> use_up_descriptors(std::size_t left) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 256;
  setrlimit(RLIMIT_NOFILE, &limit);
  std::vector<support::Descriptor> taken;
  while (support::Descriptor next{open("/dev/null", O_RDONLY)}) {
    taken.push_back(std::move(next));
  }
  taken.resize(taken.size() - left);
  return taken;
}

std::size_t count_sockets() {
  std::size_t count = 0;
  for (const auto& file : std::filesystem::directory_iterator{"/proc/self/fd"}) {
    std::error_code gone;
    count += read_symlink(file, gone).string().starts_with("socket:") ? 1 : 0;
  }
  return count;
}

class DescriptorLimit : public OnBackend {
 protected:
#if defined(__SANITIZE_ADDRESS__)
  void SetUp() override { GTEST_SKIP() << "UBSan needs a pipe to check an object's type"; }
#endif

  /// Runs `prepare` and `attempt` in a peer, and the owner runs out of descriptors in between.
  /// The attempt must fail with the remedy, and work once the owner has descriptors again.
  void expect_refusal(std::size_t left, const std::function<void()>& prepare,
                      const std::function<void()>& attempt) const {
    const Flag turns;
    const Process peer{[&] {
      turns.await(1);
      prepare();
      turns.raise();
      turns.await(3);
      EXPECT_TRUE(throws(ErrorCode::system, "ulimit -n", attempt)) << left << " were left";
      turns.raise();
      turns.await(5);
      attempt();
      turns.raise();
      linger();
    }};
    const Process owner{[&] {
      auto given = growing(4, 64 * mib);
      given.results = false;
      const std::size_t inherited = count_sockets();
      Channel channel{name(), given};
      turns.raise();
      turns.await(2);
      // The monitor must be done with the connections and the clients that have ended.
      ASSERT_TRUE(eventually([&] {
        return count_sockets() <= inherited + 1 &&
               std::ranges::all_of(channel.status().clients, [](const PeerStatus& client) {
                 return client.state == PeerState::idle;
               });
      }));
      auto taken = use_up_descriptors(left);
      turns.raise();
      turns.await(4);
      taken.clear();
      turns.raise();
      turns.await(6);
      peer.signal(SIGKILL);
      channel.close();
    }};
  }
};

BATON_RUN_ON(DescriptorLimit, on_host, by_socket);

TEST_P(DescriptorLimit, of_the_owner_refuses_a_peer) {
  // A peer costs the owner its pidfd, and for a moment its connection.
  for (std::size_t left = 0; left < (GetParam().socket ? 2 : 1); ++left) {
    expect_refusal(left, [] {}, [&] { std::ignore = Consumer::attach(name(), {}, 10s).status(); });
  }
}

TEST_P(DescriptorLimit, of_the_owner_refuses_a_new_chunk) {
  for (const std::size_t left : {0U, 1U, 2U}) {
    std::optional<Sender> sender;
    expect_refusal(
        left,
        [&] {
          sender.emplace(name(), GetParam());
          sender->send_sized(1, 1000);
        },
        [&] { std::ignore = sender->producer.acquire(nullptr, 8 * mib, 10s).status(); });
  }
}

TEST_P(DescriptorLimit, of_the_owner_refuses_the_first_chunk) {
  std::optional<Sender> sender;
  expect_refusal(
      0, [&] { sender.emplace(name(), GetParam()); },
      [&] { std::ignore = sender->producer.acquire(nullptr, mib, patience).status(); });
}

TEST_P(DescriptorLimit, of_the_owner_refuses_a_chunk_to_its_reader_and_keeps_the_job) {
  for (const std::size_t left : {0U, 1U}) {
    std::optional<Consumer> taker;
    expect_refusal(
        left,
        [&] {
          taker = attach();
          Sender{name(), GetParam()}.send_sized(7, 1000);
        },
        [&] { EXPECT_EQ(taker->receive(nullptr, 10s)->tag(), 7U); });
  }
}

}  // namespace
}  // namespace baton::test

// A channel's socket: its file, and callers that are not well-behaved peers.
#include <poll.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "shared/os/socket_file.hpp"
#include "shared/peer/attach/connection.hpp"
#include "tests/support/jobs.hpp"

namespace baton::test {
namespace {

namespace fs = std::filesystem;
using detail::Descriptor;

class Socket : public OnBackend {
 protected:
  [[nodiscard]] std::string path() const { return options(1).socket; }

  /// Attaches by the socket alone, and does one job.
  void expect_service(Sender& sender) const {
    Consumer taker{name(), {.socket = path()}, patience};
    sender.send(1);
    Job job = *taker.receive(sender.work.stream(), patience);
    sender.work.add(job, 1);
    taker.complete(std::move(job));
    EXPECT_EQ(sender.collect_served(), 1U);
  }
};
BATON_RUN_ON(Socket, by_socket);

bool is_hung_up(const Descriptor& line) {
  pollfd watched{line.get(), 0, 0};
  return poll(&watched, 1, 0) > 0;
}

TEST_P(Socket, is_private_and_goes_with_its_channel) {
  const Process owner{[&] {
    Producer producer{name(), options(1)};
    EXPECT_EQ(fs::status(path()).permissions(), fs::perms{0600});
    EXPECT_EQ(inspect("", path()).value().name, name());
    producer.close();
    EXPECT_FALSE(fs::exists(path()));
    EXPECT_FALSE(inspect(name(), path()));
  }};
}

TEST_P(Socket, of_a_dead_owner_is_replaced_or_cleaned_away) {
  for (int life = 0; life < 2; ++life) {
    Process{[&] {
      Sender sender{name(), options(1)};
      expect_service(sender);
      die();
    }}.join();
    EXPECT_TRUE(fs::exists(path()));
    EXPECT_FALSE(inspect(name(), path()));
    // As after a container's restart, the socket is all that is left of the first.
    EXPECT_TRUE(life == 0 ? fs::remove(detail::segment_path(name())) : remove_if_dead(name()));
  }
  EXPECT_FALSE(fs::exists(path()));
}

TEST_P(Socket, is_won_by_exactly_one_of_the_channels_that_race_for_it) {
  constexpr int rivals = 4;
  const std::array<ChannelName, rivals> names;
  for (int round = 0; round < 25; ++round) {
    const Flag ready;
    const Flag decided;
    const Flag won;
    std::vector<Process> owners;
    for (const ChannelName& own : names) {
      owners.emplace_back([&] {
        ready.raise();
        ready.await(rivals);
        try {
          const Producer owner{own.text, options(1)};
          won.raise();
          decided.raise();
          decided.await(rivals);
          EXPECT_EQ(inspect("", path()).value().name, own.text);
          die();
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::name_in_use) << error.what();
          EXPECT_FALSE(inspect(own.text));
          decided.raise();
        }
      });
    }
    owners.clear();
    ASSERT_EQ(won.count(), 1);
  }
}

TEST_P(Socket, may_have_a_path_longer_than_an_address) {
  const Process both{[&] {
    auto given = options(1);
    given.socket += std::string(150, 'x');
    const Producer producer{name(), given};
    EXPECT_TRUE(Consumer::attach(name(), {.socket = given.socket}, patience));
  }};
}

TEST_P(Socket, bad_choices_are_refused_and_harm_nothing) {
  const Process owner{[&] {
    const auto refuses = [&](ErrorCode code, std::string_view why, const auto& change) {
      auto given = options(1);
      change(given);
      return throws(code, why, [&] { Producer{name(), given}.close(); });
    };
    using enum ErrorCode;
    std::ofstream{path()} << "precious";
    EXPECT_TRUE(refuses(invalid_argument, "is not a socket", [](auto&) {}));
    EXPECT_TRUE(
        throws(invalid_argument, "not a Baton", [&] { std::ignore = inspect("", path()); }));
    EXPECT_EQ(fs::file_size(path()), 8U);
    fs::remove(path());
    EXPECT_TRUE(refuses(system, "No such file", [](auto& given) { given.socket += "/none/s"; }));
    EXPECT_TRUE(refuses(invalid_argument, "valid path", [](auto& given) { given.socket += "/"; }));
    EXPECT_TRUE(
        refuses(invalid_argument, "no group", [](auto& given) { given.socket_group = "?"; }));
    EXPECT_TRUE(refuses(invalid_argument, "choose the cuda-vmm",
                        [](auto& given) { given.backend = Backend::cuda_ipc; }));
    EXPECT_FALSE(inspect(name()));

    const Producer producer{name(), options(1)};
    EXPECT_TRUE(throws(invalid_argument, name(),
                       [&] { std::ignore = Consumer("other", {.socket = path()}, patience); }));
    fs::remove(path());
    EXPECT_EQ(attach().status().name, name()) << "the owner puts its socket back";
  }};
}

TEST_P(Socket, silent_and_babbling_callers_hold_up_nobody_and_are_dropped) {
  const Flag open;
  const Flag pestered;
  const Flag served;
  const Process pest{[&] {
    open.await();
    std::mt19937 random{6};
    std::vector<Descriptor> lines;
    for (int call = 0; call < 600; ++call) {
      const Descriptor& line = lines.emplace_back(detail::connect_socket(path()));
      if (call % 2 == 0) {
        std::vector<std::byte> babble(random() % 200);
        std::ranges::generate(babble, [&] { return static_cast<std::byte>(random()); });
        const std::vector<int> gifts(random() % 5, STDERR_FILENO);
        detail::send_message(line, babble, gifts);
      }
    }
    pestered.raise();
    EXPECT_TRUE(eventually([&] { return std::ranges::all_of(lines, is_hung_up); }));
    served.await();
  }};
  const Process owner{[&] {
    Sender sender{name(), options(1)};
    const std::size_t descriptors = count_descriptors();
    open.raise();
    pestered.await();
    expect_service(sender);
    EXPECT_LT(count_descriptors(), descriptors + 150);
    EXPECT_TRUE(eventually([&] { return count_descriptors() == descriptors; }));
    served.raise();
  }};
}

TEST_P(Socket, a_peer_of_another_version_is_told_so) {
  const Process both{[&] {
    const Producer producer{name(), options(1)};
    const Descriptor line = detail::connect_socket(path());
    const detail::Hello hello{.version = detail::layout_version + 1};
    detail::send_message(line, std::as_bytes(std::span{&hello, 1}), {});
    ASSERT_TRUE(eventually([&] { return is_hung_up(line); }));
    detail::HelloReply reply;
    const auto got = detail::receive_message(line, std::as_writable_bytes(std::span{&reply, 1}));
    EXPECT_TRUE(got.descriptors.empty());
    EXPECT_NE(detail::load_text(reply.refusal).find("same Baton release"), std::string::npos);
  }};
}

TEST_P(Socket, of_a_stopped_owner_times_out) {
  const Process owner{[&] {
    const Producer producer{name(), options(1)};
    linger();
  }};
  EXPECT_TRUE(eventually([&] { return inspect(name(), path()).has_value(); }));
  owner.signal(SIGSTOP);
  EXPECT_TRUE(eventually([&] { return inspect(name())->owner.state == PeerState::stopped; }));
  const Process peer{[&] {
    EXPECT_EQ(Consumer::attach(name(), {.socket = path()}, 10ms).status(), Status::timed_out);
  }};
  EXPECT_TRUE(throws(ErrorCode::timed_out, "stopped", [&] { std::ignore = inspect("", path()); }));
  owner.signal(SIGKILL);
}

}  // namespace
}  // namespace baton::test

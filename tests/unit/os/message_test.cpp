#include "shared/os/message.hpp"

#include <sys/socket.h>

#include "tests/support/processes.hpp"

namespace baton::test {
namespace {

using namespace detail;

TEST(Messages, a_message_carries_its_descriptors_or_is_refused) {
  std::array<int, 2> ends{};
  ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends.data()), 0);
  const Descriptor near{ends[0]};
  const Descriptor far{ends[1]};
  std::array message{std::byte{7}};
  std::vector sent(most_descriptors + 1, near.get());
  EXPECT_TRUE(throws(ErrorCode::misuse, "at most", [&] { send_message(near, message, sent); }));
  EXPECT_EQ(receive_message(far, message).kind, Received::Kind::nothing_yet);
  sent.pop_back();
  send_message(near, message, sent);
  EXPECT_EQ(receive_message(far, message).descriptors.size(), most_descriptors);
}

}  // namespace
}  // namespace baton::test

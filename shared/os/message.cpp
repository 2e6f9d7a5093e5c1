#include "shared/os/message.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>

namespace baton::detail {

namespace {

struct Envelope {
  Envelope(void* message, std::size_t bytes) : body{message, bytes} {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;
  ~Envelope() = default;

  iovec body;
  msghdr header{};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(most_descriptors * sizeof(int))> control{};
};

}  // namespace

void send_message(const Descriptor& socket, std::span<const std::byte> message,
                  std::span<const int> descriptors) {
  if (descriptors.size() > most_descriptors) {
    fail(ErrorCode::misuse, "a message carries at most ", most_descriptors, " descriptors, not ",
         descriptors.size());
  }
  Envelope envelope{const_cast<std::byte*>(message.data()), message.size()};
  cmsghdr& rights = *CMSG_FIRSTHDR(&envelope.header);
  rights.cmsg_level = SOL_SOCKET;
  rights.cmsg_type = SCM_RIGHTS;
  rights.cmsg_len = CMSG_LEN(descriptors.size_bytes());
  std::ranges::copy(descriptors, reinterpret_cast<int*>(CMSG_DATA(&rights)));
  envelope.header.msg_controllen = descriptors.empty() ? 0 : CMSG_SPACE(descriptors.size_bytes());
  if (sendmsg(socket.get(), &envelope.header, MSG_NOSIGNAL) < 0 && errno != EPIPE &&
      errno != ECONNRESET) {
    fail_errno("cannot write to a channel's socket");
  }
}

Received receive_message(const Descriptor& socket, std::span<std::byte> message) {
  Envelope envelope{message.data(), message.size()};
  const ssize_t got = recvmsg(socket.get(), &envelope.header, MSG_CMSG_CLOEXEC);
  if (got < 0) {
    return {errno == EAGAIN ? Received::Kind::nothing_yet : Received::Kind::hung_up};
  }
  Received received{got == 0 ? Received::Kind::hung_up : Received::Kind::message};
  if (cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header)) {
    const std::size_t count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    for (const int fd : std::span{reinterpret_cast<const int*>(CMSG_DATA(rights)), count}) {
      received.descriptors.emplace_back(fd);
    }
  }
  if ((envelope.header.msg_flags & MSG_CTRUNC) != 0) {
    fail(ErrorCode::system,
         "cannot receive a channel's descriptors: too many files are open; raise `ulimit -n`");
  }
  return received;
}

Received await_message(const Descriptor& socket, std::span<std::byte> message, Timeout timeout) {
  Received received{Received::Kind::nothing_yet};
  for (const Instant deadline = deadline_after(timeout);
       received.kind == Received::Kind::nothing_yet && Clock::now() < deadline;) {
    pollfd watched{socket.get(), POLLIN, 0};
    poll(&watched, 1, 100);
    received = receive_message(socket, message);
  }
  return received;
}

}  // namespace baton::detail

#include "cli/supervise/relay.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>

namespace baton::cli {

namespace {

/// A longer line is passed on in pieces.
constexpr std::size_t longest_line = 65'536;

}  // namespace

Relay::Relay(int stream, support::Descriptor pipe, LineFilter filter)
    : stream_{stream}, pipe_{std::move(pipe)}, filter_{std::move(filter)} {
  fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
}

bool Relay::may_read(const Output& output, bool urgent) const {
  return bytes_left_ == 0U || output.has_room(stream_, urgent || bytes_left_);
}

void Relay::pass_on(const Output& output) {
  // Small, because every child gets a turn before the output's room is checked again.
  std::array<char, 4096> buffer{};
  const std::size_t wanted = std::min(buffer.size(), bytes_left_.value_or(buffer.size()));
  const ssize_t result = read(pipe_.get(), buffer.data(), wanted);
  const auto got = static_cast<std::size_t>(std::max<ssize_t>(result, 0));
  unfinished_.append(buffer.data(), got);
  if (bytes_left_) {
    *bytes_left_ -= got;
  }
  if (result == 0 || bytes_left_ == 0U) {
    pipe_ = support::Descriptor{};
  }
  std::string lines;
  std::string_view rest = unfinished_;
  for (std::size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;
       rest.remove_prefix(end + 1)) {
    lines += filter_(stream_, rest.substr(0, end));
  }
  if (!rest.empty() && (ended() || rest.size() >= longest_line)) {
    lines += filter_(stream_, std::exchange(rest, {}));
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  if (!lines.empty()) {
    output.write(stream_, lines);
  }
}

void Relay::note_exit() {
  int bytes = 0;
  ioctl(pipe_.get(), FIONREAD, &bytes);
  bytes_left_ = bytes;
}

}  // namespace baton::cli

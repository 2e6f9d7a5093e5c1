#include "shared/memory/depot.hpp"

#include <fcntl.h>

#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>

#include "shared/os/message.hpp"
#include "shared/os/socket_file.hpp"
#include "shared/protocol/chunks.hpp"
#include "shared/protocol/handshake.hpp"

namespace baton::detail {

namespace {

/// How often a running owner must fail to answer before it is taken to be unable to.
constexpr std::size_t enough_rebuffs = 10;

Descriptor duplicate(int fd) {
  Descriptor copy{fcntl(fd, F_DUPFD_CLOEXEC, 0)};
  if (!copy) {
    fail_errno("cannot keep a descriptor of the channel's memory");
  }
  return copy;
}

class RemoteDepot final : public Depot {
 public:
  RemoteDepot(std::shared_ptr<const Segment> segment, std::string path)
      : segment_{std::move(segment)}, path_{std::move(path)} {}

  void deposit(std::size_t chunk, const Descriptor& memory) override {
    const int fd = memory.get();
    ask(Purpose::deposit_chunk, chunk, {&fd, 1});
  }

  Descriptor fetch(std::size_t chunk) override {
    auto descriptors = ask(Purpose::fetch_chunk, chunk, {});
    descriptors.resize(1);
    return std::move(descriptors.front());
  }

 private:
  /// Asks until the owner answers. Its socket may be yet to be made, or have just been deleted.
  std::vector<Descriptor> ask(Purpose purpose, std::size_t chunk, std::span<const int> sent) {
    const Hello hello{.purpose = purpose,
                      .created_ns = segment_->header().info.created_ns,
                      .chunk = chunk,
                      .chunk_word = Chunks{segment_->layout()}.word(chunk).pack()};
    Received answer{Received::Kind::nothing_yet};
    std::size_t rebuffs = 0;
    const auto is_answered = [&] {
      answer = ask_once(hello, sent);
      rebuffs += answer.kind == Received::Kind::hung_up ? 1 : 0;
      return answer.kind == Received::Kind::message;
    };
    if (keep_trying(is_answered, least_answer_time, std::chrono::microseconds{200})) {
      return std::move(answer.descriptors);
    }
    // Time alone proves nothing, as either process may have been stopped, frozen or slow.
    if (rebuffs < enough_rebuffs) {
      fail(ErrorCode::timed_out, "the owner of channel \"", segment_->name(),
           "\" does not answer; is it stopped?");
    }
    fail(ErrorCode::system, "cannot pass memory of channel \"", segment_->name(), "\" through ",
         printable(path_),
         "; its owner may have too many files open, and need a higher `ulimit -n`");
  }

  Received ask_once(const Hello& hello, std::span<const int> sent) {
    Header& header = segment_->header();
    if (!segment_->is_open()) {
      fail(ErrorCode::closed, "channel \"", segment_->name(),
           "\" ended before this memory could be shared");
    }
    const Descriptor socket = connect_socket(path_);
    if (!socket) {
      // The monitor clears this as it tries to make the socket.
      const bool has_tried = header.wants_socket.exchange(1) == 0;
      header.monitor_wakeup.notify();
      return {has_tried ? Received::Kind::hung_up : Received::Kind::nothing_yet};
    }
    send_message(socket, std::as_bytes(std::span{&hello, 1}), sent);
    header.monitor_wakeup.notify();
    HelloReply reply;
    Received answer =
        await_message(socket, std::as_writable_bytes(std::span{&reply, 1}), least_answer_time);
    if (reply.refusal.front() != '\0' && segment_->is_open()) {
      fail(ErrorCode::system, "the owner of channel \"", segment_->name(),
           "\" cannot pass its memory on: ", printable(load_text(reply.refusal)));
    }
    return reply.refusal.front() == '\0' ? std::move(answer) : Received{Received::Kind::hung_up};
  }

  std::shared_ptr<const Segment> segment_;
  std::string path_;
};

}  // namespace

void OwnDepot::deposit(std::size_t chunk, const Descriptor& memory) {
  auto copy = std::make_unique<UninheritedDescriptor>([&] { return duplicate(memory.get()); });
  const std::lock_guard lock{mutex_};
  chunks_[chunk] = std::move(copy);
}

Descriptor OwnDepot::fetch(std::size_t chunk) {
  const std::lock_guard lock{mutex_};
  const auto found = chunks_.find(chunk);
  if (found == chunks_.end()) {
    fail(ErrorCode::closed, "the channel no longer has this memory");
  }
  return duplicate(found->second->get());
}

void OwnDepot::drop_if(const std::function<bool(std::size_t)>& goes) {
  const std::lock_guard lock{mutex_};
  std::erase_if(chunks_, [&](const auto& entry) { return goes(entry.first); });
}

std::shared_ptr<Depot> make_remote_depot(std::shared_ptr<const Segment> segment, std::string path) {
  return std::make_shared<RemoteDepot>(std::move(segment), std::move(path));
}

}  // namespace baton::detail

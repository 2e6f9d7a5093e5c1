#include "producer/owner/attach_server.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/socket.h>

#include <algorithm>
#include <baton/support/fail.hpp>
#include <charconv>
#include <climits>

#include "shared/peer/attach/connection.hpp"

namespace baton::detail {

namespace {

/// Limits the open connections, and so the descriptors and time that clients can cost the owner.
constexpr std::size_t most_incoming = 128;

gid_t find_group(const std::string& name) {
  std::vector<char> text(std::size_t{1} << 20);  // Must fit the names of all members.
  group entry{};
  group* found = nullptr;
  getgrnam_r(name.c_str(), &entry, text.data(), text.size(), &found);
  if (found != nullptr) {
    return found->gr_gid;
  }
  gid_t number = 0;
  const char* const end = name.data() + name.size();
  if (const auto parsed = std::from_chars(name.data(), end, number);
      parsed.ptr != end || parsed.ec != std::errc{} || number == static_cast<gid_t>(-1)) {
    fail(ErrorCode::invalid_argument, "there is no group \"", printable(name), '"');
  }
  return number;
}

bool has_supplementary_group(const Descriptor& socket, gid_t group) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  auto bytes = static_cast<socklen_t>(std::span{groups}.size_bytes());
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) == 0 &&
         std::ranges::count(std::span{groups}.first(bytes / sizeof(gid_t)), group) != 0;
}

Descriptor open_spare() { return Descriptor{::open("/", O_PATH | O_CLOEXEC)}; }

/// Tells the other end why this process cannot serve it, if that can still be sent.
void send_failure(const Descriptor& socket, std::string_view cause) {
  HelloReply reply{.refusal_code = ErrorCode::system};
  store_text(reply.refusal, cause);
  send(socket.get(), &reply, sizeof(reply), MSG_NOSIGNAL);
}

}  // namespace

void AttachServer::open(const std::string& group) {
  if (const std::string path = owner_.segment().socket(); !path.empty()) {
    group_ = group.empty() ? std::nullopt : std::optional{find_group(group)};
    listener_.emplace(path, group_);
  }
  spare_ = open_spare();
  open_ = true;
}

void AttachServer::close() {
  open_ = false;
  listener_.reset();
  default_listener_.reset();
  incoming_.clear();
  spare_ = Descriptor{};
}

void AttachServer::poll(Instant now) {
  if (open_ && !spare_) {
    spare_ = open_spare();
  }
  keep_listening(now);
  std::erase_if(incoming_, [&](Incoming& incoming) { return !read_from(incoming, now); });
  for (const auto* listener : {&listener_, &default_listener_}) {
    if (*listener) {
      accept_from(**listener, now);
    }
  }
}

void AttachServer::keep_listening(Instant now) {
  using namespace std::chrono_literals;
  const Segment& segment = owner_.segment();
  const bool wanted = segment.header().wants_socket.exchange(0) != 0;
  if (!open_ || (!wanted && now < next_check_)) {
    return;
  }
  next_check_ = now + 5ms;
  const std::string path = segment.socket();
  const std::string default_path = default_socket_path(segment.name());
  const auto listen = [&](std::optional<Listener>& listener, const std::string& at,
                          std::optional<gid_t> group) {
    try {
      if (!listener || !listener->has_its_name()) {
        listener.emplace(at, group);
      }
    } catch (const Error&) {
      next_check_ = now + 1s;  // Its folder is gone, or another owner has the path.
    }
  };
  if (!path.empty()) {
    listen(listener_, path, group_);
  }
  const bool has_lost_its_name = access(segment_path(segment.name()).c_str(), F_OK) != 0;
  if (path != default_path &&
      (has_lost_its_name || default_listener_ || (wanted && path.empty()))) {
    listen(default_listener_, default_path, std::nullopt);
  }
}

void AttachServer::accept_from(const Listener& listener, Instant now) {
  for (std::size_t taken = 0; taken < most_incoming / 2 && listener.has_caller(); ++taken) {
    Incoming incoming{listener.accept(), now};
    if (!incoming.socket) {
      turn_away(listener);
      continue;
    }
    if (!read_from(incoming, now)) {
      continue;
    }
    if (incoming_.size() == most_incoming) {
      // Prefer to drop a connection that has sent no hello yet: its process will connect again.
      const auto silent =
          std::ranges::find(incoming_, std::optional<ProcessId>{}, &Incoming::process);
      incoming_.erase(silent == incoming_.end() ? incoming_.begin() : silent);
    }
    incoming_.push_back(std::move(incoming));
  }
}

void AttachServer::turn_away(const Listener& listener) {
  spare_ = Descriptor{};
  if (const Descriptor socket = listener.accept()) {
    // Closing with the hello unread would reset the connection, and hide the answer.
    recv(socket.get(), nullptr, 0, 0);
    send_failure(socket, "it has too many files open; raise its `ulimit -n`");
  }
  spare_ = open_spare();
}

bool AttachServer::read_from(Incoming& incoming, Instant now) const {
  try {
    Hello hello{.magic = {}};
    auto [kind, descriptors] =
        receive_message(incoming.socket, std::as_writable_bytes(std::span{&hello, 1}));
    if (kind == Received::Kind::nothing_yet) {
      return incoming.process || now - incoming.since < least_answer_time;
    }
    const bool needs_descriptors = incoming.process || hello.purpose == Purpose::deposit_chunk;
    if (hello.magic != layout_magic || descriptors.empty() == needs_descriptors) {
      return false;
    }
    if (!incoming.process) {
      return answer(incoming, hello, descriptors);
    }
    descriptors.resize(2);
    incoming.pidfd = std::move(descriptors[0]);
    incoming.driver = std::move(descriptors[1]);
    return true;
  } catch (const Error& error) {
    // This process is short of descriptors. Drop the connection, so that the monitor can finish
    // its round.
    send_failure(incoming.socket, error.what());
    return false;
  }
}

bool AttachServer::answer(Incoming& incoming, const Hello& hello,
                          std::span<const Descriptor> given) const {
  const SegmentFile& file = owner_.segment().file();
  HelloReply reply;
  const auto message = std::as_bytes(std::span{&reply, 1});
  if (const std::string refusal = refusal_reason(incoming, hello); !refusal.empty()) {
    store_text(reply.refusal, refusal);
    send_message(incoming.socket, message, {});
    return false;
  }
  if (hello.purpose == Purpose::deposit_chunk || hello.purpose == Purpose::fetch_chunk) {
    Descriptor chunk;
    try {
      chunk = pass_chunk(hello, given);
    } catch (const Error& error) {
      store_text(reply.refusal, error.what());
    }
    const int fd = chunk.get();
    send_message(incoming.socket, message, {&fd, chunk ? 1U : 0U});
    return false;
  }
  store_text(reply.name, file.name());
  std::vector sent{file.descriptor()};
  if (hello.purpose != Purpose::join) {
    send_message(incoming.socket, message, sent);
    return false;
  }
  // A forked child of the owner must not inherit this, or it would keep the peer's lock held.
  const UninheritedDescriptor lock{[&] { return file.reopen(); }};
  sent.push_back(lock.get());
  std::ranges::transform(owner_.mapping().device().exports(), std::back_inserter(sent),
                         &Descriptor::get);
  send_message(incoming.socket, message, sent);
  incoming.process = hello.process;
  return true;
}

Descriptor AttachServer::pass_chunk(const Hello& hello, std::span<const Descriptor> given) const {
  if (hello.created_ns != owner_.layout().header.info.created_ns || hello.chunk >= most_chunks) {
    fail(ErrorCode::incompatible, "it is a later channel of that name");
  }
  if (hello.purpose == Purpose::fetch_chunk) {
    return depot_.fetch(hello.chunk);
  }
  // Its sender may have given up waiting, and another peer may have the entry by now.
  if (const ChunkWord word = Chunks{owner_.layout()}.word(hello.chunk);
      word.state != ChunkState::creating || word.pack() != hello.chunk_word) {
    fail(ErrorCode::incompatible, "the chunk is no longer wanted");
  }
  depot_.deposit(hello.chunk, given.front());
  return Descriptor{};
}

std::string AttachServer::refusal_reason(const Incoming& incoming, const Hello& hello) const {
  ucred sender{};
  socklen_t bytes = sizeof(sender);
  if (getsockopt(incoming.socket.get(), SOL_SOCKET, SO_PEERCRED, &sender, &bytes) != 0) {
    fail_errno("cannot identify a connecting process");
  }
  if (sender.uid != geteuid() &&
      !(group_ && (sender.gid == *group_ || has_supplementary_group(incoming.socket, *group_)))) {
    return concat("it admits only user ", geteuid(), group_ ? concat(" and group ", *group_) : "",
                  ", not user ", sender.uid,
                  "; run as that user, or have it name a group of yours");
  }
  if (hello.version != layout_version) {
    return concat("it has layout version ", layout_version, ", not ", hello.version,
                  "; use the same Baton release in every process");
  }
  return {};
}

AttachServer::Watch AttachServer::watch(const ProcessId& process) {
  for (Incoming& incoming : incoming_) {
    // The process sent its pidfd before it asked to attach, but perhaps after this round's `poll`,
    // so read its connection again.
    if (incoming.process == process && read_from(incoming, incoming.since) && incoming.pidfd) {
      if (Descriptor pidfd{fcntl(incoming.pidfd.get(), F_DUPFD_CLOEXEC, 0)}) {
        return {ExitWatch{std::move(pidfd)}, std::move(incoming.driver)};
      }
    }
  }
  if (!is_visible(process)) {
    fail(ErrorCode::system,
         "too many processes are attaching at once, or too many files are open; raise `ulimit -n`");
  }
  return {watch_exit(process)};
}

}  // namespace baton::detail

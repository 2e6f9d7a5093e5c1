#include "producer/owner/attach_server.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/socket.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include "shared/peer/attach/connection.hpp"
#include "shared/util/fail.hpp"

namespace baton::detail {

namespace {

/// Bounds the descriptors, and the time of a round, that callers can cost the owner.
constexpr std::size_t most_callers = 128;

gid_t find_group(const std::string& name) {
  std::vector<char> text(std::size_t{1} << 20);  // It has to hold the names of all members.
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

bool has_supplementary_group(const Descriptor& line, gid_t group) {
  std::vector<gid_t> groups(NGROUPS_MAX);
  auto bytes = static_cast<socklen_t>(std::span{groups}.size_bytes());
  return getsockopt(line.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &bytes) == 0 &&
         std::ranges::count(std::span{groups}.first(bytes / sizeof(gid_t)), group) != 0;
}

}  // namespace

void Door::open(const std::string& group) {
  if (const std::string path = owner_.segment().socket(); !path.empty()) {
    group_ = group.empty() ? std::nullopt : std::optional{find_group(group)};
    listener_.emplace(path, group_);
  }
}

void Door::close() {
  listener_.reset();
  callers_.clear();
}

void Door::attend(Instant now) {
  std::erase_if(callers_, [&](Caller& caller) { return !hear(caller, now); });
  for (std::size_t taken = 0; listener_ && taken < most_callers / 2; ++taken) {
    Caller caller{listener_->accept(), now};
    if (!caller.line) {
      return;
    }
    if (!hear(caller, now)) {
      continue;
    }
    if (callers_.size() == most_callers) {
      // A peer that is cut off before its hello calls again.
      const auto silent = std::ranges::find(callers_, std::optional<ProcessId>{}, &Caller::process);
      callers_.erase(silent == callers_.end() ? callers_.begin() : silent);
    }
    callers_.push_back(std::move(caller));
  }
}

bool Door::hear(Caller& caller, Instant now) const {
  try {
    Hello hello{.magic = {}};
    auto [kind, descriptors] =
        receive_message(caller.line, std::as_writable_bytes(std::span{&hello, 1}));
    if (kind == Received::Kind::nothing_yet) {
      return caller.process || now - caller.since < least_answer_time;
    }
    if (hello.magic != layout_magic || descriptors.empty() == caller.process.has_value()) {
      return false;
    }
    if (!caller.process) {
      return answer(caller, hello);
    }
    descriptors.resize(2);
    caller.pidfd = std::move(descriptors[0]);
    caller.driver = std::move(descriptors[1]);
    return true;
  } catch (const Error&) {
    // One of the two is short of descriptors, which must not keep the warden from its round.
    return false;
  }
}

bool Door::answer(Caller& caller, const Hello& hello) const {
  const SegmentFile& file = owner_.segment().file();
  Welcome welcome;
  const auto message = std::as_bytes(std::span{&welcome, 1});
  if (const std::string refusal = objection(caller, hello); !refusal.empty()) {
    store_text(welcome.refusal, refusal);
    send_message(caller.line, message, {});
    return false;
  }
  store_text(welcome.name, file.name());
  std::vector sent{file.descriptor()};
  if (hello.purpose != Purpose::join) {
    send_message(caller.line, message, sent);
    return false;
  }
  // A child of ours that inherited it would keep the peer's lock alive.
  const UninheritedDescriptor lock{[&] { return file.reopen(); }};
  sent.push_back(lock.get());
  std::ranges::transform(owner_.device().exports(), std::back_inserter(sent), &Descriptor::get);
  send_message(caller.line, message, sent);
  caller.process = hello.process;
  return true;
}

std::string Door::objection(const Caller& caller, const Hello& hello) const {
  ucred peer{};
  socklen_t bytes = sizeof(peer);
  if (getsockopt(caller.line.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) {
    fail_errno("cannot identify a caller");
  }
  if (peer.uid != geteuid() &&
      !(group_ && (peer.gid == *group_ || has_supplementary_group(caller.line, *group_)))) {
    return concat("it admits only user ", geteuid(), group_ ? concat(" and group ", *group_) : "",
                  ", not user ", peer.uid, "; run as that user, or have it name a group of yours");
  }
  if (hello.version != layout_version) {
    return concat("it has layout version ", layout_version, ", not ", hello.version,
                  "; use the same Baton release in every process");
  }
  return {};
}

Door::Watch Door::watch(const ProcessId& process) {
  for (Caller& caller : callers_) {
    // It sent its pidfd before it asked, but perhaps after this round's `attend`.
    if (caller.process == process && hear(caller, caller.since) && caller.pidfd) {
      if (Descriptor pidfd{fcntl(caller.pidfd.get(), F_DUPFD_CLOEXEC, 0)}) {
        return {ExitWatch{std::move(pidfd)}, std::move(caller.driver)};
      }
    }
  }
  if (!is_visible(process)) {
    fail(ErrorCode::system, "too many processes are attaching at once, or too many files are open");
  }
  return {ExitWatch{process}};
}

}  // namespace baton::detail

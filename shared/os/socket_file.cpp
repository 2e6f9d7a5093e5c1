#include "shared/os/socket_file.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <climits>
#include <filesystem>

#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

namespace fs = std::filesystem;

Descriptor make_socket() {
  Descriptor made{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!made) {
    fail_errno("cannot create a socket");
  }
  return made;
}

/// Calls `bind` or `connect`. An address has room for 107 bytes, so paths go through /proc/self/fd.
template <class Call>
int at_address(Call call, int socket, const std::string& short_path) {
  sockaddr_un address{AF_UNIX, {}};
  short_path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  return call(socket, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

/// Connects, and returns 0 or the errno. That is `ENOTSOCK` if `path` is another kind of file.
int try_connect(const Descriptor& line, const std::string& path) {
  const Descriptor file{open(path.c_str(), O_PATH | O_CLOEXEC)};
  struct stat info{};
  if (!file || fstat(file.get(), &info) != 0) {
    return errno;
  }
  if (!S_ISSOCK(info.st_mode)) {
    return ENOTSOCK;
  }
  return at_address(connect, line.get(), path_of_descriptor(file.get())) == 0 ? 0 : errno;
}

/// Locks a socket's folder, so that of several owners that start at once, none removes the socket
/// that another has just made.
class LockedFolder {
 public:
  explicit LockedFolder(const fs::path& socket)
      : folder_{[&] {
          Descriptor folder{open(socket.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
          if (!folder) {
            fail_errno("cannot open the folder of the socket ", printable(socket.native()));
          }
          return folder;
        }} {
    if (!keep_trying([&] { return flock(folder_.get(), LOCK_EX | LOCK_NB) == 0; })) {
      fail(ErrorCode::system, "another process holds a lock on the folder of the socket ",
           printable(socket.native()), "; end it, or choose another folder");
    }
  }

  /// The path at which a socket is prepared. It is fixed, so that crashes leave at most one file.
  [[nodiscard]] std::string draft() const {
    return concat(path_of_descriptor(folder_.get()), "/.baton-draft.", geteuid());
  }

 private:
  UninheritedDescriptor folder_;
};

void require_vacant(const std::string& path) {
  const int error = try_connect(make_socket(), path);
  if (error == ENOTSOCK) {
    fail(ErrorCode::invalid_argument, printable(path),
         " exists and is not a socket; choose another path");
  }
  if (error == 0 || error == EAGAIN || error == EPROTOTYPE) {
    fail(ErrorCode::name_in_use, "the socket ", printable(path),
         " is in use by a live owner; stop it, or choose another path");
  }
  if (error != ENOENT && error != ECONNREFUSED) {
    errno = error;
    fail_errno("cannot take over the socket ", printable(path));
  }
}

}  // namespace

void require_valid_socket(const std::string& path) {
  if (path.find('\0') != std::string::npos || !fs::path{path}.has_filename() ||
      fs::absolute(path).native().size() >= PATH_MAX) {
    fail(ErrorCode::invalid_argument, "not a valid path for a socket: \"",
         printable(path.substr(0, NAME_MAX)), '"');
  }
}

Descriptor connect_socket(const std::string& path) {
  require_valid_socket(path);
  Descriptor line = make_socket();
  switch (const int error = try_connect(line, path)) {
    case 0:
      return line;
    case ENOENT:
    case ECONNREFUSED:
      return Descriptor{};
    case EAGAIN:
      fail(ErrorCode::timed_out, "the owner at ", printable(path),
           " takes no calls; is it stopped?");
    case EACCES:
      fail(ErrorCode::incompatible, "user ", geteuid(), " may not use the socket ", printable(path),
           "; run as its owner's user, or have the owner name a group that this user is in");
    case ENOTSOCK:
    case EPROTOTYPE:
      fail(ErrorCode::invalid_argument, printable(path), " is not a Baton socket");
    default:
      errno = error;
      fail_errno("cannot connect to ", printable(path));
  }
}

void remove_socket_if_dead(const std::string& path) {
  const auto is_dead = [&] { return try_connect(make_socket(), path) == ECONNREFUSED; };
  if (is_dead()) {
    const LockedFolder folder{path};
    if (is_dead()) {
      unlink(path.c_str());
    }
  }
}

Listener::Listener(std::string path, std::optional<gid_t> group)
    : path_{std::move(path)}, socket_{make_socket} {
  const LockedFolder folder{path_};
  require_vacant(path_);
  const std::string draft = folder.draft();
  const auto require = [&](bool done, std::string_view action) {
    if (!done) {
      const int error = errno;
      unlink(draft.c_str());
      errno = error;
      fail_errno("the socket ", printable(path_), " cannot be ", action);
    }
  };
  unlink(draft.c_str());
  require(at_address(bind, socket_.get(), draft) == 0, "created");
  require(!group || lchown(draft.c_str(), geteuid(), *group) == 0,
          "given to a group that this user is not in");
  require(chmod(draft.c_str(), group ? 0660 : 0600) == 0 && listen(socket_.get(), SOMAXCONN) == 0,
          "opened");
  file_ = Descriptor{open(draft.c_str(), O_PATH | O_CLOEXEC)};
  step("socket.rename");
  require(file_ && rename(draft.c_str(), path_.c_str()) == 0, "named");
}

Listener::~Listener() {
  if (still_names(path_, file_)) {
    unlink(path_.c_str());
  }
}

bool Listener::has_caller() const {
  pollfd watched{socket_.get(), POLLIN, 0};
  return poll(&watched, 1, 0) > 0;
}

Descriptor Listener::accept() const {
  return Descriptor{accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)};
}

}  // namespace baton::detail

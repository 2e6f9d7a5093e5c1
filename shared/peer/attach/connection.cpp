#include "shared/peer/attach/connection.hpp"

#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <filesystem>

#include "shared/os/driver_lock.hpp"
#include "shared/os/socket_file.hpp"

namespace baton::detail {

std::optional<Connection> connect_by_socket(const std::string& socket, std::string_view name,
                                            Purpose purpose) {
  if (!name.empty() || purpose == Purpose::join) {
    require_valid_name(name);
  }
  Descriptor owner_socket = connect_socket(socket);
  if (!owner_socket) {
    return std::nullopt;
  }
  const Hello hello{.purpose = purpose, .process = this_process()};
  const auto message = std::as_bytes(std::span{&hello, 1});
  send_message(owner_socket, message, {});
  HelloReply reply{.magic = {}};
  auto [kind, descriptors] =
      await_message(owner_socket, std::as_writable_bytes(std::span{&reply, 1}), least_answer_time);
  if (kind == Received::Kind::nothing_yet) {
    fail(ErrorCode::timed_out, "the owner at ", printable(socket),
         " does not answer; is it stopped?");
  }
  if (kind == Received::Kind::hung_up) {
    return std::nullopt;
  }
  if (reply.magic == layout_magic && reply.refusal.front() != '\0') {
    fail(reply.refusal_code, "the owner at ", printable(socket),
         " refuses this process: ", printable(load_text(reply.refusal)));
  }
  const std::string found = load_text(reply.name);
  if (reply.magic != layout_magic || !is_valid_name(found) ||
      descriptors.size() < (purpose == Purpose::join ? 2 : 1)) {
    fail(ErrorCode::invalid_argument, printable(socket), " is not a Baton socket");
  }
  if (!name.empty() && name != found) {
    fail(ErrorCode::invalid_argument, printable(socket), " is the socket of channel \"", found,
         "\", not of \"", name, '"');
  }
  Connection connection{Segment::adopt({found, std::move(descriptors[0])})};
  if (purpose == Purpose::join) {
    connection.lock = std::move(descriptors[1]);
    std::move(descriptors.begin() + 2, descriptors.end(), std::back_inserter(connection.pool));
    // Send our descriptor of the driver's device too. A container may have a device file of its
    // own, whose locks the owner could not see through its own.
    const Descriptor pidfd = open_pidfd(getpid());
    const Descriptor driver = open_driver_device();
    const std::array watched{pidfd.get(), driver.get()};
    send_message(owner_socket, message, std::span{watched}.first(driver ? 2 : 1));
    connection.owner_socket = std::move(owner_socket);
    connection.path = std::filesystem::absolute(socket);
  }
  return connection;
}

std::shared_ptr<Segment> find_segment(std::string_view name, const std::string& socket) {
  if (auto file = socket.empty() ? SegmentFile::open(name) : std::nullopt) {
    return Segment::adopt(std::move(*file));
  }
  const auto connection =
      connect_by_socket(socket.empty() ? default_socket_path(name) : socket, name, Purpose::look);
  return connection ? connection->segment : nullptr;
}

std::optional<Connection> connect_by_name(std::string_view name) {
  auto file = SegmentFile::open(name);
  if (!file) {
    return connect_by_socket(default_socket_path(name), name, Purpose::join);
  }
  if (file->user() != geteuid()) {
    fail(ErrorCode::incompatible, "channel \"", name, "\" belongs to user ", file->user(),
         ", and this process runs as ", geteuid(), "; run both as the same user");
  }
  auto segment = Segment::adopt(std::move(*file));
  if (const std::string socket = segment->socket(); !socket.empty()) {
    // An owner makes its socket before it serves, and removes it after it has closed.
    const bool serving = segment->layout().peers[owner_index].state.load() == PeerPhase::serving;
    // It also makes it again if it is deleted.
    const auto is_there = [&] { return access(socket.c_str(), F_OK) == 0 || !segment->is_open(); };
    if (serving && !keep_trying(is_there, std::chrono::milliseconds{200})) {
      fail(ErrorCode::incompatible, "channel \"", name, "\" is joined through the socket ",
           printable(socket), ", which this process cannot see; share its folder, and name it");
    }
    return serving && segment->is_open() ? connect_by_socket(socket, name, Purpose::join)
                                         : std::nullopt;
  }
  if (!segment->is_open()) {
    return std::nullopt;
  }
  if (!is_visible(segment->header().info.owner)) {
    fail(ErrorCode::incompatible, "the owner of channel \"", name,
         "\" is in another PID namespace, where it could not notice this process's death; give "
         "the channel a socket, or share the namespace (in Docker, --pid container:OWNER)");
  }
  Descriptor lock = segment->file().reopen();
  return Connection{std::move(segment), std::move(lock)};
}

}  // namespace baton::detail

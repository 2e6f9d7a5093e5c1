#pragma once

#include <mutex>

#include "producer/owner/create_channel.hpp"
#include "producer/owner/monitor.hpp"

namespace baton::detail {

/// A base for objects that close in their destructor. They drain first, unless an exception is
/// unwinding the stack.
class ClosesOnExit {
 public:
  explicit ClosesOnExit(Timeout drain_timeout) : drain_timeout_{drain_timeout} {}

  [[nodiscard]] Timeout drain_timeout() const { return drain_timeout_; }

 protected:
  void close_on_exit(const std::string& name,
                     const std::function<std::size_t(Timeout)>& close) const noexcept;

 private:
  Timeout drain_timeout_;
  int exceptions_at_start_ = std::uncaught_exceptions();
};

/// The step that waits until every job that the peer `origin` submitted has finished; with no
/// `origin`, every job.
Status try_drain(Peer& peer, std::optional<PeerIndex> origin, const WaitTime& time, Retry& retry);
/// The same, but a GPU fault ends the wait instead of throwing.
void drain_to_close(Peer& peer, std::optional<PeerIndex> origin, Timeout timeout);

/// The owner's side of a channel: creates it, runs its monitor, and closes it.
class Owner : public ClosesOnExit {
 public:
  Owner(std::string_view name, const ChannelOptions& options, bool produces);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  std::size_t close(Timeout drain_timeout);
  [[nodiscard]] const std::shared_ptr<Peer>& peer() const { return peer_; }

 private:
  bool notify_systemd_;
  std::shared_ptr<OwnDepot> depot_ = std::make_shared<OwnDepot>();
  std::shared_ptr<Peer> peer_;
  Monitor monitor_;
  NameClaim name_;
  std::mutex close_mutex_;
};

}  // namespace baton::detail

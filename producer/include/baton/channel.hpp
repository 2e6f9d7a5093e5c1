#pragma once

#include <baton/options.hpp>
#include <baton/status.hpp>
#include <memory>
#include <string_view>

namespace baton {

namespace detail {
class Owner;
template <class Implementation>
class Endpoint;
}  // namespace detail

/// Owns a channel without producing or consuming. Producers join it with `Producer::attach`. A
/// server holds one beside its Consumer, so that the channel outlives its clients.
///
/// Any thread may make any call, but none may be using the object while it is moved or destroyed.
class Channel {
 public:
  /// Creates the channel and allocates its pool. It behaves and throws as the Producer constructor
  /// does, and waits for no peer.
  Channel(std::string_view name, const ChannelOptions& options);

  /// Blocks until every job has ended. Returns `ok`, `timed_out` or `closed`.
  Status drain(Timeout timeout);
  /// Closes the channel as `Producer::close` does, blocking for up to the `drain_timeout` option.
  /// Returns the number of jobs, of any producer, that it cancelled.
  std::size_t close();
  /// Closes as above, but blocks for up to this `drain_timeout`.
  std::size_t close(Timeout drain_timeout);
  /// Gives up the channel as `Producer::leave` does, and may block as that does.
  void leave() noexcept;
  /// Returns whether any process has a Reference to the channel, or one is lent. Does not block.
  /// Throws `closed` after `leave`.
  [[nodiscard]] bool is_referenced() const;
  /// Returns a snapshot of the channel. Does not block. Throws `closed` after `leave`.
  [[nodiscard]] ChannelStatus status() const;

  /// Takes over the other's channel. Does not block.
  Channel(Channel&&) noexcept = default;
  /// Closes this channel as the destructor does, and takes over the other's.
  Channel& operator=(Channel&&) noexcept = default;
  /// Closes the channel, and so may block for up to the `drain_timeout` option.
  ~Channel() = default;

 private:
  [[nodiscard]] detail::Endpoint<detail::Owner>& endpoint() const;

  std::shared_ptr<detail::Endpoint<detail::Owner>> endpoint_;
};

}  // namespace baton

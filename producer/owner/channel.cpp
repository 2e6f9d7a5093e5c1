#include <baton/channel.hpp>
#include <baton/support/fail.hpp>

#include "producer/owner/owner.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

Channel::Channel(std::string_view name, const ChannelOptions& options)
    : owner_{detail::make_process_bound<detail::Owner>(name, options, false)} {}

detail::Owner& Channel::owner() const {
  if (!owner_) {
    detail::fail(ErrorCode::misuse, "the channel was moved from");
  }
  owner_->peer()->fork_guard().require_same_process();
  return *owner_;
}

Status Channel::drain(Timeout timeout) {
  return detail::drain(*owner().peer(), std::nullopt, timeout);
}

std::size_t Channel::close() { return close(owner().drain_timeout()); }

std::size_t Channel::close(Timeout drain_timeout) { return owner().close(drain_timeout); }

ChannelStatus Channel::status() const { return detail::take_snapshot(owner().peer()->segment()); }

}  // namespace baton

#include <baton/channel.hpp>

#include "producer/owner/owner.hpp"
#include "shared/peer/endpoint.hpp"
#include "shared/status/snapshot.hpp"

namespace baton {

using namespace detail;

Channel::Channel(std::string_view name, const ChannelOptions& options) {
  const auto owner = make_process_bound<Owner>(name, options, false);
  endpoint_ = std::make_shared<Endpoint<Owner>>(owner, owner->peer());
}

Endpoint<Owner>& Channel::endpoint() const { return unless_moved(endpoint_, "channel"); }

Status Channel::drain(Timeout timeout) {
  const auto owner = endpoint().find();
  return owner ? detail::wait_for(timeout, std::bind_front(detail::try_drain,
                                                           std::ref(*owner->peer()), std::nullopt))
               : Status::closed;
}

std::size_t Channel::close() {
  const auto owner = endpoint().find();
  return owner ? owner->close(owner->drain_timeout()) : 0;
}

std::size_t Channel::close(Timeout drain_timeout) {
  const auto owner = endpoint().find();
  return owner ? owner->close(drain_timeout) : 0;
}

void Channel::leave() noexcept {
  if (endpoint_) {
    endpoint_->leave();
  }
}

bool Channel::is_referenced() const {
  const auto owner = endpoint().get();
  const Segment& segment = owner->peer()->segment();
  // In this order: a process lends before it lets go, and locks before it redeems.
  const std::uint64_t redeemed = segment.header().references_redeemed.load();
  return segment.file().is_locked(LockByte::reference) ||
         segment.header().references_lent.load() > redeemed;
}

ChannelStatus Channel::status() const { return take_snapshot(endpoint().get()->peer()->segment()); }

}  // namespace baton

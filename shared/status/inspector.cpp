#include <baton/admin.hpp>
#include <baton/support/fail.hpp>

#include "shared/peer/attach/connection.hpp"
#include "shared/protocol/slot_states.hpp"

namespace baton {

using namespace detail;

namespace {

Inspector::HandlePrefix prefix_of(const IpcHandle& handle) {
  Inspector::HandlePrefix prefix{};
  std::copy_n(handle.begin(), prefix.size(), prefix.begin());
  return prefix;
}

Inspector::SlotMove::State public_state(SlotState state) {
  using enum Inspector::SlotMove::State;
  switch (state) {
    case SlotState::queued:
      return queued;
    case SlotState::working:
      return working;
    case SlotState::done:
      return done;
    default:
      return other;
  }
}

}  // namespace

Inspector::Inspector(std::string_view name) : segment_{find_segment(name)} {
  if (!segment_) {
    fail(ErrorCode::invalid_argument, "there is no channel \"", name, '"');
  }
}

std::string Inspector::path() const { return segment_path(segment_->name()); }

std::size_t Inspector::control_bytes() const { return segment_->layout().geometry.control_bytes; }

std::size_t Inspector::pool_bytes() const { return segment_->layout().geometry.pool_bytes; }

std::size_t Inspector::events_per_peer() { return detail::events_per_peer; }

Inspector::HandlePrefix Inspector::pool_handle() const {
  return prefix_of(segment_->header().info.pool);
}

Inspector::HandlePrefix Inspector::event_handle(const PeerStatus& peer) const {
  const auto peers = segment_->layout().peers;
  return peer.seat < peers.size() ? prefix_of(peers[peer.seat].events[0].handle) : HandlePrefix{};
}

Inspector::SlotMove Inspector::last_move(std::size_t slot) const {
  const Layout& layout = segment_->layout();
  if (slot >= layout.slots()) {
    fail(ErrorCode::invalid_argument, "channel \"", segment_->name(), "\" has no slot ", slot);
  }
  const SlotWord word = SlotStates{layout}.word(static_cast<std::uint32_t>(slot));
  return {
      public_state(word.state),
      word.peer < layout.peers_used() ? static_cast<int>(layout.peers[word.peer].process.pid) : 0,
      word.event == no_event ? std::nullopt : std::optional<int>{word.event}};
}

}  // namespace baton

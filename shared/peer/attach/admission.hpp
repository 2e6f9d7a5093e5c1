#pragma once

#include <baton/options.hpp>
#include <string_view>

#include "shared/peer/peer.hpp"

namespace baton::detail {

struct Wish {
  SeatRequest request;
  Placement placement;
  bool notify_systemd;
  std::string socket;
};

template <class Options>
Wish wish_for(const SeatRequest& request, const Options& options) {
  return {request, options.placement, options.notify_systemd, options.socket};
}

/// Waits for a live channel of this name, takes a seat in it and maps its pool.
/// Null if the time runs out first.
std::shared_ptr<Seat> take_seat(std::string_view name, const Wish& wish, Timeout timeout);

}  // namespace baton::detail

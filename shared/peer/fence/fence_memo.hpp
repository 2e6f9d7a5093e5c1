#pragma once

#include <optional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Asks about each fence once, as a batch's slots share theirs. For one pass over the slots.
class FenceMemo {
 public:
  bool passed(Peer& peer, SlotWord fence) {
    if (last_ != fence) {
      last_ = fence;
      passed_ = peer.passed(fence);
    }
    return passed_;
  }

 private:
  std::optional<SlotWord> last_;
  bool passed_ = false;
};

}  // namespace baton::detail

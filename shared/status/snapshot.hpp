// Reads a channel's status from its segment, without attaching.
#pragma once

#include <baton/status.hpp>

#include "shared/protocol/segment.hpp"

namespace baton::detail {

SlotCounts count_slots(const Layout& layout);
ChannelStatus take_snapshot(const Segment& segment);

}  // namespace baton::detail

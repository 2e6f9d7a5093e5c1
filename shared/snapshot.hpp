#pragma once

#include <baton/status.hpp>

#include "shared/segment.hpp"

namespace baton::detail {

ChannelStatus take_snapshot(const Segment& segment);

}  // namespace baton::detail

// The names under which the command and Python report a channel's counts.
#pragma once

#include <baton/status.hpp>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace baton::detail {

using NamedCounts = std::vector<std::pair<std::string_view, std::uint64_t>>;

/// By state, without their total.
inline NamedCounts named_counts(const SlotCounts& slots) {
  return {{"free", slots.free},           {"writing", slots.writing},
          {"queued", slots.queued},       {"working", slots.working},
          {"done", slots.done},           {"reading", slots.reading},
          {"published", slots.published}, {"quarantined", slots.quarantined}};
}

inline NamedCounts named_counts(const JobCounts& jobs) {
  return {{"submitted", jobs.submitted}, {"done", jobs.done},           {"failed", jobs.failed},
          {"lost", jobs.lost},           {"cancelled", jobs.cancelled}, {"retried", jobs.retried},
          {"overdue", jobs.overdue}};
}

}  // namespace baton::detail

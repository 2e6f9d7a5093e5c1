// What the segment says about jobs, and their counting.
#pragma once

#include <baton/producer.hpp>
#include <optional>

#include "shared/peer/peer.hpp"

namespace baton::detail {

/// Numbers the jobs and counts them as submitted. Call before they are handed over.
/// Returns the first one's sequence.
std::uint64_t count_submitted(const Peer& peer, Slots slots);
/// Counts jobs that have ended, with the outcome in their marks.
void count_ended(const Layout& layout, Slots slots, Instant now);

/// Whether a reader has yet to finish any job of `origin`, or without one any job at all.
bool has_unfinished(Peer& peer, std::optional<std::uint8_t> origin);
bool is_overdue(Peer& peer, std::uint32_t slot, Instant now);
/// The peer's own.
std::vector<OverdueJob> overdue_jobs(Peer& peer, Instant now);

}  // namespace baton::detail

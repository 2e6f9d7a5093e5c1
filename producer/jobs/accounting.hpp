// Counts submitted and ended jobs in the segment, and finds unfinished and overdue ones.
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

/// Whether a reader has yet to finish any job that the peer `origin` submitted. With no `origin`,
/// it asks about all jobs.
bool has_unfinished(Peer& peer, std::optional<PeerIndex> origin);
bool is_overdue(Peer& peer, std::uint32_t slot, Instant now);
/// The jobs that this peer submitted and that are past their deadline.
std::vector<OverdueJob> overdue_jobs(Peer& peer, Instant now);

}  // namespace baton::detail

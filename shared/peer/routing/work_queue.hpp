// Routing for a work queue or a pipeline.
#pragma once

#include "shared/peer/routing/routing.hpp"

namespace baton::detail {

/// The routing in which each job goes to one consumer of each stage, and then to its producer.
std::unique_ptr<Routing> make_work_queue(Peer& peer);

}  // namespace baton::detail

#pragma once

#include <baton/subscriber.hpp>
#include <baton/vector_add/worker.hpp>

namespace baton::vector_add {

/// Checks every element of every buffer of a vector-add broadcast. One that it misses counts as
/// wrong. Returns why it ended; `ok` for a stop signal.
Status read_broadcast(Subscriber subscriber, const WorkerOptions& options,
                      const OnFinished& on_finished, WorkDone& done);

}  // namespace baton::vector_add

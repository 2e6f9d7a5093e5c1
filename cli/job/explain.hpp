#pragma once

#include <cstdio>

#include "producer/vector_add/workload.hpp"

namespace baton::cli {

/// Sends one extra job through an idle channel, and tells what happens to it.
void explain_one_job(Producer& producer, vector_add::Workload& workload,
                     vector_add::StreamContext& context, std::FILE* out);

}  // namespace baton::cli

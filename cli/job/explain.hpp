#pragma once

#include <baton/vector_add/workload.hpp>
#include <cstdio>

namespace baton::cli {

/// Sends one extra job through an idle channel, and tells what happens to it.
void explain_one_job(Producer& producer, vector_add::Workload& workload,
                     vector_add::StreamContext& context, std::FILE* out);

}  // namespace baton::cli

#pragma once

#include <baton/vector_add/workload.hpp>

#include "cli/commands.hpp"

namespace baton::cli {

vector_add::Place place_of(const ProduceOptions& options);
TensorInfo generated_job(const ProduceOptions& options);

/// The channel for a workload. Refuses what cannot fit before any time is spent on making its data.
ChannelOptions plan_channel(const ProduceOptions& options, const vector_add::Place& place,
                            vector_add::Workload& workload);

void log_opening(const std::string& name, const ChannelOptions& channel);

}  // namespace baton::cli

#pragma once

#include <baton/vector_add/adder.hpp>
#include <optional>

namespace baton::cli {

/// The median time of one job's sum outside any channel, for a sense of scale.
struct OneSum {
  struct OnGpu {
    vector_add::Seconds kernel;
    vector_add::Seconds with_copies;  ///< Both arrays up from ordinary memory, and the sum down.
  };

  std::size_t elements;  ///< The job's, or fewer if timing them all would take long.
  vector_add::Seconds cpu;
  std::optional<OnGpu> gpu;
};

OneSum time_one_sum(Backend backend, vector_add::StreamContext& context, const TensorInfo& job,
                    const vector_add::KernelChoice& kernel);

}  // namespace baton::cli

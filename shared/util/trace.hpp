#pragma once

namespace baton::detail {

/// An NVTX range in the domain "baton", for Nsight. It costs a branch unless a tool is attached.
class TraceRange {
 public:
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
#if BATON_WITH_CUDA
  explicit TraceRange(const char* name);
  ~TraceRange();
#else
  explicit TraceRange(const char* /*name*/) {}
#endif
};

}  // namespace baton::detail

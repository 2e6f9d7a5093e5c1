#pragma once

namespace baton::detail {

/// An NVTX range in the domain "baton", for Nsight. It costs a branch unless a tool is attached.
class TraceRange {
 public:
  explicit TraceRange(const char* name);
  TraceRange(const TraceRange&) = delete;
  TraceRange& operator=(const TraceRange&) = delete;
  ~TraceRange();
};

}  // namespace baton::detail

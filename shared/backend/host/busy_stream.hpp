#pragma once

#include <baton/device.hpp>

namespace baton::detail {

/// Makes a stream of the host back end busy, as a running kernel does on a GPU: fences recorded on
/// it stay open until this object is destroyed. Lets the fence logic be tested without a GPU.
class BusyHostStream {
 public:
  explicit BusyHostStream(Stream stream);
  BusyHostStream(const BusyHostStream&) = delete;
  BusyHostStream& operator=(const BusyHostStream&) = delete;
  ~BusyHostStream();

 private:
  Stream stream_;
};

}  // namespace baton::detail

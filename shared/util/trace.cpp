#include "shared/util/trace.hpp"

#if BATON_WITH_CUDA
#include <nvtx3/nvToolsExt.h>

namespace baton::detail {

namespace {

nvtxDomainHandle_t domain() {
  static auto* const handle = nvtxDomainCreateA("baton");
  return handle;
}

}  // namespace

TraceRange::TraceRange(const char* name) {
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = name;
  nvtxDomainRangePushEx(domain(), &attributes);
}

TraceRange::~TraceRange() { nvtxDomainRangePop(domain()); }

}  // namespace baton::detail
#endif

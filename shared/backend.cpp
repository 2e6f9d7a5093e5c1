#include "shared/backend.hpp"

#include <boost/uuid/uuid.hpp>
#include <boost/uuid/uuid_io.hpp>

#include "shared/fail.hpp"

namespace baton::detail {

std::unique_ptr<Device> create_device(const Segment& segment, int ordinal) {
  return segment.backend() == Backend::host ? map_host_device(segment)
                                            : create_cuda_device(segment, ordinal);
}

std::unique_ptr<Device> open_device(const Segment& segment) {
  return segment.backend() == Backend::host ? map_host_device(segment) : open_cuda_device(segment);
}

std::string spell_uuid(const GpuUuid& uuid) {
  boost::uuids::uuid value{};
  std::ranges::copy(uuid, value.begin());
  return "GPU-" + boost::uuids::to_string(value);
}

std::string spell_cuda_version(int version) {
  return concat(version / 1000, '.', version % 1000 / 10);
}

void require_same_cuda(const Segment& segment, int runtime, int driver) {
  const Charter& owner = segment.header().charter;
  if (owner.cuda_runtime / 1000 != runtime / 1000 || owner.cuda_driver != driver) {
    fail(ErrorCode::incompatible, "the owner of channel \"", segment.name(),
         "\" uses CUDA runtime ", spell_cuda_version(owner.cuda_runtime), " on driver ",
         spell_cuda_version(owner.cuda_driver), ", but this process uses runtime ",
         spell_cuda_version(runtime), " on driver ", spell_cuda_version(driver),
         "; build both with the same major CUDA version and run them on the same driver");
  }
}

}  // namespace baton::detail

std::size_t baton::available_memory(Backend backend, int device) {
  return backend == Backend::host ? detail::available_shared_memory()
                                  : detail::available_gpu_memory(device);
}

#include "shared/backend/host/chunks.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <baton/support/fail.hpp>

#include "shared/os/host_memory.hpp"

namespace baton::detail {

Descriptor create_host_chunk(std::size_t bytes) {
  // Its pages come as they are touched, and a shortage then would kill the process.
  if (const std::size_t available = available_host_memory(); bytes > available) {
    fail(ErrorCode::out_of_memory, "cannot allocate ", readable_bytes(bytes),
         " on the host, where ", readable_bytes(available), " is available");
  }
  Descriptor chunk{memfd_create("baton", MFD_CLOEXEC)};
  if (!chunk || ftruncate(chunk.get(), static_cast<off_t>(bytes)) != 0) {
    fail_errno("cannot allocate ", readable_bytes(bytes), " on the host");
  }
  return chunk;
}

MappedChunk map_host_chunk(const Descriptor& chunk, std::size_t bytes, bool writable) {
  if (lseek(chunk.get(), 0, SEEK_END) != static_cast<off_t>(bytes)) {
    fail(ErrorCode::incompatible, "a chunk's record in the segment is damaged");
  }
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, chunk.get(), 0);
  if (memory == MAP_FAILED) {
    fail(ErrorCode::out_of_memory, "cannot map ", readable_bytes(bytes), ": ",
         std::generic_category().message(errno));
  }
  auto* const data = static_cast<std::byte*>(memory);
  return {{memory, [bytes](void* start) { munmap(start, bytes); }}, data, data};
}

}  // namespace baton::detail

#include "shared/backend/window.hpp"

#include <sys/mman.h>

#include <baton/support/fail.hpp>

namespace baton::detail {

namespace {

/// Maps a file copy-on-write, or with -1 only takes the addresses. `start` may be null.
std::byte* map_private(std::byte* start, std::size_t bytes, int fd) {
  const int flags = MAP_PRIVATE | MAP_NORESERVE | (start != nullptr ? MAP_FIXED : 0);
  void* const memory = fd < 0 ? mmap(start, bytes, PROT_NONE, flags | MAP_ANONYMOUS, -1, 0)
                              : mmap(start, bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  if (memory == MAP_FAILED) {
    fail(ErrorCode::out_of_memory, "cannot map ", readable_bytes(bytes), ": ",
         std::generic_category().message(errno));
  }
  return static_cast<std::byte*>(memory);
}

class HostWindow final : public Window {
 public:
  explicit HostWindow(std::size_t bytes) : bytes_{bytes}, start_{map_private(nullptr, bytes, -1)} {}
  HostWindow(const HostWindow&) = delete;
  HostWindow& operator=(const HostWindow&) = delete;
  ~HostWindow() override { munmap(start_, bytes_); }

  [[nodiscard]] std::byte* data() const override { return start_; }

  void show(const Descriptor& chunk, std::size_t bytes) override {
    map_private(start_, bytes, chunk.get());
    // The end of a larger chunk would keep all of that allocated.
    if (const std::size_t before = std::exchange(shown_, bytes); before > shown_) {
      map_private(start_ + shown_, before - shown_, -1);
    }
  }

 private:
  std::size_t bytes_;
  std::byte* start_;
  std::size_t shown_ = 0;
};

}  // namespace

std::unique_ptr<Window> open_host_window(std::size_t bytes) {
  return std::make_unique<HostWindow>(bytes);
}

}  // namespace baton::detail

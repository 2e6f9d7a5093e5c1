// An ordinary file stands in for the driver's device.
#include "shared/driver_lock.hpp"

#include <fcntl.h>

#include <filesystem>

#include "tests/support/processes.hpp"

namespace baton::test {
namespace {

using namespace detail;

TEST(DriverLock, outlasts_its_process_for_as_long_as_a_child_that_was_forked_before_it) {
  const std::string device = std::filesystem::canonical(testing::TempDir()) / ChannelName{}.text;
  Descriptor{open(device.c_str(), O_CREAT | O_WRONLY, 0600)};  // NOLINT(bugprone-unused-raii)
  const Descriptor probe = open_driver_device(device.c_str());
  EXPECT_EQ(DriverLock{device.c_str()}.byte(), 0U) << "a probe is not the driver's descriptor";

  const auto byte = shared<std::atomic<std::uint64_t>>();
  const Flag looked;
  Process{[&] {
    const Descriptor driver{open(device.c_str(), O_RDWR)};
    if (fork() == 0) {
      looked.await();
      _exit(0);
    }
    const DriverLock lock{device.c_str()};
    *byte = lock.byte();
    die();
  }}.join();
  EXPECT_TRUE(is_driver_locked(probe, *byte));
  looked.raise();
  EXPECT_TRUE(eventually([&] { return !is_driver_locked(probe, *byte); }));
  std::filesystem::remove(device);
}

}  // namespace
}  // namespace baton::test

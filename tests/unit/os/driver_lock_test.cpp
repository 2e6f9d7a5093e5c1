// Ordinary files stand in for the driver's device, and for those that it leaves in /dev/shm.
#include "shared/os/driver_lock.hpp"

#include <fcntl.h>

#include <baton/admin.hpp>
#include <baton/support/fail.hpp>
#include <filesystem>

#include "shared/os/process.hpp"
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

TEST(DriverFiles, of_a_killed_process_are_removed_only_if_it_had_claimed_them) {
  for (const bool claims : {true, false}) {
    Process killed{[&] {
      const auto file = concat("/dev/shm/cuda.shm.", std::hex, geteuid(), '.', getpid(), ".1");
      const Descriptor made{open(file.c_str(), O_CREAT | O_WRONLY, 0600)};
      if (claims) {
        claim_own_driver_files();
      }
      remove_abandoned_driver_files();
      if (std::filesystem::exists(file)) {
        die();
      }
    }};
    EXPECT_TRUE(killed.join());
    remove_abandoned_driver_files();
    EXPECT_EQ(count_driver_files(killed.pid()), claims ? 0U : 1U);
    remove_driver_files(killed.pid());
  }
}

}  // namespace
}  // namespace baton::test

// Every role in a test is a forked process. The test's own process never starts CUDA, which is what
// lets its children use it.
#pragma once

#include <gtest/gtest.h>

#include <atomic>
#include <baton/consumer.hpp>
#include <baton/producer.hpp>
#include <csignal>
#include <functional>
#include <thread>

namespace baton::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

inline constexpr std::size_t mib = std::size_t{1} << 20;

/// The timeout of a wait that should succeed. It is long, as only a failing test waits it out.
inline constexpr Timeout patience = 30s;

/// Polls until `condition` holds, and says whether it did in time.
bool eventually(const std::function<bool()>& condition, Timeout timeout = patience);

std::shared_ptr<void> map_shared(std::size_t bytes);

/// A zeroed `T` that processes forked later share.
template <class T>
std::shared_ptr<T> shared() {
  return std::static_pointer_cast<T>(map_shared(sizeof(T)));
}

/// A count by which processes tell each other how far they are.
class Flag {
 public:
  void raise() const { ++*count_; }
  [[nodiscard]] int count() const { return *count_; }
  /// Throws if it is not raised that often in time.
  void await(int count = 1) const;

 private:
  std::shared_ptr<std::atomic<int>> count_ = shared<std::atomic<int>>();
};

/// Runs `body` in a child. On destruction waits for it, and fails the test if it failed an
/// expectation, threw, or died in a way that was not expected.
class Process {
 public:
  explicit Process(const std::function<void()>& body, std::chrono::seconds limit = 90s);
  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process() { join(); }

  [[nodiscard]] int pid() const { return pid_; }
  /// From any process of the test.
  void signal(int number) const;
  /// Returns whether it died of SIGKILL, which is the one death that tests cause.
  bool join();

 private:
  int pid_;
  bool joined_ = false;
  bool killed_ = false;
};

[[noreturn]] void die();
/// Sleeps until the process is killed.
[[noreturn]] void linger();

/// A name that no other test has. Its channel, if dead, is removed with it.
class ChannelName {
 public:
  ChannelName();
  ChannelName(const ChannelName&) = delete;
  ChannelName& operator=(const ChannelName&) = delete;
  ~ChannelName() { remove_if_dead(text); }

  const std::string text;
};

/// The number in an environment variable, if it is set.
unsigned from_environment(const char* name, unsigned otherwise);
/// Empty if there is a GPU.
const std::string& why_no_gpu();
std::size_t count_descriptors();
/// Lets this process open as many files as it is allowed to ask for.
void raise_descriptor_limit();
/// The lines of a process's memory map that have `words` in them.
std::size_t count_mappings(int pid, std::string_view words = {});
/// The driver's files in /dev/shm that belong to this process number.
std::size_t count_driver_files(int pid);

/// Passes if `action` throws an Error with this code, whose message has `words` in it.
testing::AssertionResult throws(ErrorCode code, std::string_view words,
                                const std::function<void()>& action);

/// A back end, and how peers reach it.
struct Setting {
  const char* label;  ///< It ends the test's name.
  Backend backend;
  bool socket = false;  ///< At a path that the test chooses.

  operator Backend() const { return backend; }
};

inline constexpr Setting on_host{"host", Backend::host};
inline constexpr Setting by_socket{"socket", Backend::host, true};
inline constexpr Setting by_ipc{"gpu", Backend::cuda_ipc};
inline constexpr Setting by_vmm{"gpu_vmm", Backend::cuda_vmm};

/// The fixture of tests that run on each back end.
class OnBackend : public testing::TestWithParam<Setting> {
 protected:
  static constexpr std::size_t words = 1024;  ///< 32-bit words in a slot.

  void SetUp() override;
  [[nodiscard]] static bool on_gpu() { return GetParam() != Backend::host; }
  [[nodiscard]] ChannelOptions options(std::size_t slots) const {
    return {.slots = slots,
            .slot_bytes = words * 4,
            .backend = GetParam(),
            .drain_timeout = 0s,
            .socket = GetParam().socket ? testing::TempDir() + name() + ".sock" : ""};
  }
  /// Memory grows up to `budget`. The cuda-ipc back end needs a pool, and gets the least.
  [[nodiscard]] ChannelOptions growing(std::size_t slots, std::size_t budget) const {
    ChannelOptions given = options(slots);
    given.slot_bytes = GetParam() == Backend::cuda_ipc ? limits::slot_alignment : 0;
    given.max_bytes = budget;
    return given;
  }
  [[nodiscard]] const std::string& name() const { return name_.text; }
  [[nodiscard]] Consumer attach(const ConsumerOptions& given = {}) const {
    return Consumer{name(), given, patience};
  }
  /// A consumer's whole life: adds 1 to every word of every job until the channel ends.
  void serve(const ConsumerOptions& given = {}) const;

 private:
  ChannelName name_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class
#define BATON_RUN_ON(Suite, ...)                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::Values(__VA_ARGS__), \
                           [](const auto& setting) { return setting.param.label; })
#define BATON_ON(Suite, ...)         \
  class Suite : public OnBackend {}; \
  BATON_RUN_ON(Suite, __VA_ARGS__)
#define BATON_ON_EACH_BACKEND(Suite) BATON_ON(Suite, on_host, by_socket, by_ipc, by_vmm)
#define BATON_ON_GPU(Suite) BATON_ON(Suite, by_ipc, by_vmm)
// NOLINTEND(bugprone-macro-parentheses)

inline void PrintTo(const Setting& value, std::ostream* out) { *out << value.label; }

}  // namespace baton::test

namespace baton {
inline void PrintTo(Backend value, std::ostream* out) { *out << to_string(value); }
inline void PrintTo(Status value, std::ostream* out) { *out << to_string(value); }
inline void PrintTo(Outcome value, std::ostream* out) { *out << to_string(value); }
}  // namespace baton

#include "tests/support/processes.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <baton/support/fail.hpp>
#include <filesystem>
#include <fstream>

#include "tests/support/work.hpp"

namespace baton::test {

bool eventually(const std::function<bool()>& condition, Timeout timeout) {
  const auto deadline = Clock::now() + timeout;
  while (!condition()) {
    if (Clock::now() > deadline) {
      return false;
    }
    std::this_thread::sleep_for(200us);
  }
  return true;
}

std::shared_ptr<void> map_shared(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

void Flag::await(int count) const {
  if (!eventually([&] { return *count_ >= count; })) {
    throw std::runtime_error{"another process never raised a flag"};
  }
}

Process::Process(const std::function<void()>& body, std::chrono::seconds limit) {
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ < 0) {
    detail::fail_errno("cannot fork");
  }
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(static_cast<unsigned>(limit.count()));
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << "uncaught: " << error.what();
    }
    std::exit(testing::Test::HasFailure() ? 1 : 0);
  }
}

Process::Process(Process&& other) noexcept
    : pid_{other.pid_}, joined_{std::exchange(other.joined_, true)}, killed_{other.killed_} {}

void Process::signal(int number) const { EXPECT_EQ(kill(pid_, number), 0); }

bool Process::join() {
  if (!std::exchange(joined_, true)) {
    int status = 0;
    waitpid(pid_, &status, 0);
    killed_ = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    EXPECT_TRUE(killed_ || status == 0)
        << "process " << pid_ << " ended with wait status " << status;
  }
  return killed_;
}

void die() {
  // An expectation that failed before the planned death must not be hidden by it.
  if (!testing::Test::HasFailure()) {
    kill(getpid(), SIGKILL);
  }
  std::fflush(nullptr);
  _exit(1);
}

void linger() {
  if (testing::Test::HasFailure()) {
    die();
  }
  for (;;) {
    pause();
  }
}

ChannelName::ChannelName()
    : text{detail::concat("test-", getpid(), '-', Clock::now().time_since_epoch().count())} {}

const std::string& why_no_gpu() {
  static const std::string reason = [] {
    const auto text = shared<std::array<char, 512>>();
    Process{[&] {
      try {
        static_cast<void>(list_gpus());
      } catch (const Error& error) {
        std::string_view{error.what()}.copy(text->data(), text->size() - 1);
      }
    }}.join();
    return std::string{text->data()};
  }();
  return reason;
}

std::size_t count_mappings(int pid, std::string_view words) {
  std::ifstream maps{"/proc/" + std::to_string(pid) + "/maps"};
  std::size_t count = 0;
  for (std::string line; std::getline(maps, line);) {
    count += line.find(words) != std::string::npos ? 1 : 0;
  }
  return count;
}

unsigned from_environment(const char* name, unsigned otherwise) {
  const char* text = std::getenv(name);
  return text == nullptr ? otherwise : static_cast<unsigned>(std::stoul(text));
}

void raise_descriptor_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

std::size_t count_descriptors() {
  return static_cast<std::size_t>(
      std::distance(std::filesystem::directory_iterator{"/proc/self/fd"}, {}));
}

std::size_t count_driver_files(int pid) {
  const std::string mark = detail::concat('.', std::hex, pid, '.');
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator{"/dev/shm"}) {
    const std::string file = entry.path().filename();
    count += file.starts_with("cuda.shm.") && file.find(mark) != std::string::npos ? 1 : 0;
  }
  return count;
}

testing::AssertionResult throws(ErrorCode code, std::string_view words,
                                const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code &&
        std::string_view{error.what()}.find(words) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure()
           << "threw code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "did not throw";
}

void OnBackend::SetUp() {
  if (on_gpu() && !why_no_gpu().empty()) {
    GTEST_SKIP() << why_no_gpu();
  }
}

void OnBackend::serve(const ConsumerOptions& given) const {
  Work work{GetParam()};
  Consumer consumer = attach(given);
  while (auto jobs = consumer.receive_batch(work.stream())) {
    for (const JobView job : *jobs) {
      work.add(job, 1);
    }
    consumer.complete(std::move(*jobs));
  }
}

}  // namespace baton::test

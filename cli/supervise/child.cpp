#include "cli/supervise/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <thread>

#include "cli/descriptor_limit.hpp"

namespace baton::cli {

namespace {

using support::Descriptor;
using namespace std::chrono_literals;

struct PipeEnds {
  Descriptor read;
  Descriptor write;
};

PipeEnds make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    support::fail_errno("cannot create a pipe");
  }
  return {Descriptor{ends[0]}, Descriptor{ends[1]}};
}

int checked_fork() {
  std::fflush(nullptr);
  const int pid = fork();
  if (pid < 0) {
    support::fail_errno("cannot start a process");
  }
  return pid;
}

/// Signals each process group of a session, and says whether it has any.
bool signal_session(int session, int number) {
  std::set<int> groups{session};
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/proc", ignored}) {
    const auto pid = static_cast<int>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (const int group = pid > 0 && getsid(pid) == session ? getpgid(pid) : 0; group > 0) {
      groups.insert(group);
    }
  }
  return std::ranges::count_if(groups, [&](int group) { return kill(-group, number) == 0; }) != 0;
}

[[noreturn]] void become(Program program, int parent, int death_signal) {
  setsid();
  // Covers the moment before the reaper knows of this process.
  prctl(PR_SET_PDEATHSIG, death_signal);
  if (getppid() != parent) {
    _exit(1);
  }
  for (const int number : {SIGPIPE, SIGINT, SIGQUIT, SIGTERM}) {
    std::signal(number, SIG_DFL);
  }
  if (isatty(STDIN_FILENO) != 0) {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  for (std::string& variable : program.environment) {
    putenv(variable.data());
  }
  std::vector<char*> argv;
  for (std::string& argument : program.arguments) {
    argv.push_back(argument.data());
  }
  argv.push_back(nullptr);
  restore_descriptor_limit();
  execv(program.executable.c_str(), argv.data());
  std::perror(program.executable.c_str());
  _exit(127);
}

[[noreturn]] void guard(int pipe, const BeforeSignal& before_signal,
                        const std::function<void()>& epilogue) {
  setsid();
  prctl(PR_SET_NAME, "baton-reaper");
  std::set<int> sessions;
  for (int message = 0; read(pipe, &message, sizeof(message)) == sizeof(message);) {
    if (message == 0) {
      _exit(0);
    }
    if (message > 0) {
      sessions.insert(message);
    } else {
      sessions.erase(-message);
    }
  }
  const auto signal_all = [&](int number) {
    std::erase_if(sessions, [&](int session) { return !signal_session(session, number); });
  };
  signal_all(SIGCONT);
  for (const int number : {SIGTERM, SIGKILL}) {
    for (const int session : sessions) {
      before_signal(session, number);
    }
    signal_all(number);
    support::keep_trying(
        [&] {
          signal_all(0);
          return sessions.empty();
        },
        2s, 10ms);
  }
  epilogue();
  _exit(0);
}

}  // namespace

Program baton_program(std::vector<std::string> arguments) {
  arguments.insert(arguments.begin(), "baton");
  // Use the real path while it is valid, so that ps and top show "baton".
  const std::filesystem::path self = "/proc/self/exe";
  const auto named = std::filesystem::read_symlink(self);
  return {std::filesystem::exists(named) ? named : self, std::move(arguments)};
}

Child::Child(const Program& program, int death_signal) {
  std::map<int, Descriptor> write_ends;
  if (program.filter) {
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
      PipeEnds ends = make_pipe();
      relays_.emplace_back(stream, std::move(ends.read), program.filter);
      write_ends[stream] = std::move(ends.write);
    }
  }
  const int parent = getpid();
  pid_ = checked_fork();
  if (pid_ == 0) {
    for (const auto& [stream, pipe] : write_ends) {
      dup2(pipe.get(), stream);
    }
    become(program, parent, death_signal);
  }
  // Until the session exists, it cannot be signalled.
  while (getsid(pid_) == getsid(0)) {
    std::this_thread::yield();
  }
}

void Child::signal(int number) const { signal_session(pid_, number); }

bool Child::session_exists() const { return signal_session(pid_, 0); }

Reaper::Reaper(const BeforeSignal& before_signal, const std::function<void()>& epilogue) {
  PipeEnds ends = make_pipe();
  pid_ = checked_fork();
  if (pid_ == 0) {
    ends.write = Descriptor{};
    guard(ends.read.get(), before_signal, epilogue);
  }
  pipe_ = std::move(ends.write);
}

Reaper::~Reaper() {
  pipe_ = Descriptor{};
  waitpid(pid_, nullptr, 0);
}

void Reaper::tell(int message) const {
  // If the reaper itself was killed, there is nobody left to tell.
  [[maybe_unused]] const ssize_t written = write(pipe_.get(), &message, sizeof(message));
}

}  // namespace baton::cli

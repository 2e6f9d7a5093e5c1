#include "cli/supervise/mps.hpp"

#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include <baton/support/clock.hpp>
#include <baton/support/exit_watch.hpp>
#include <baton/support/fail.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>

#include "cli/commands.hpp"

namespace baton::cli {

namespace {

namespace fs = std::filesystem;

/// The command that runs MPS's control program with a time limit, and without the launcher's
/// blocked and ignored signals.
std::string control(int seconds) {
  return fmt::format("env --default-signal timeout -s KILL {} nvidia-cuda-mps-control", seconds);
}

/// The numbers in the daemon's reply. `command` holds nothing that a user wrote.
std::vector<int> ask(const std::string& command) {
  const int seconds = command.starts_with("get_") ? 3 : 30;
  // NOLINTNEXTLINE(bugprone-command-processor)
  std::FILE* reply = popen(fmt::format("echo {} | {}", command, control(seconds)).c_str(), "re");
  std::vector<int> numbers;
  if (reply != nullptr) {
    // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion)
    for (int number = 0; std::fscanf(reply, "%d", &number) == 1;) {
      numbers.push_back(number);
    }
    pclose(reply);
  }
  return numbers;
}

/// Whether the signal would end the process before it could finish its GPU work.
bool would_kill(int pid, int number) {
  if (number == SIGSTOP || number == SIGCONT) {
    return false;
  }
  std::ifstream status{fmt::format("/proc/{}/status", pid)};
  std::uint64_t survived = 0;
  for (std::string word; status >> word;) {
    if (std::uint64_t mask = 0; (word == "SigBlk:" || word == "SigIgn:" || word == "SigCgt:") &&
                                status >> std::hex >> mask) {
      survived |= mask;
    }
  }
  return (survived >> (number - 1) & 1U) == 0;
}

/// Has MPS end the clients that the signal would kill. Killing one with work in flight can hang or
/// corrupt the others.
void terminate_doomed_clients(int number, const std::function<bool(int)>& gets_signal) {
  for (const int server : ask("get_server_list")) {
    for (const int client : ask(fmt::format("get_client_list {}", server))) {
      if (gets_signal(client) && would_kill(client, number) &&
          ask(fmt::format("terminate_client {} {}", server, client)) != std::vector{0}) {
        spdlog::warn("MPS could not end the GPU work of process {}", client);
      }
    }
  }
}

std::string cgroup_of(int pid) {
  return support::concat(std::ifstream{fmt::format("/proc/{}/cgroup", pid)}.rdbuf());
}

void start_daemon() {
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int status = std::system(fmt::format("{} -d </dev/null >/dev/null", control(30)).c_str());
  constexpr int not_found = 127;
  if (status != 0) {
    support::fail(ErrorCode::system, "cannot start MPS: nvidia-cuda-mps-control ",
                  WEXITSTATUS(status) == not_found ? "is not on PATH; it comes with the driver"
                                                   : "failed; check nvidia-smi");
  }
  // The daemon has applied this variable, and its clients number the GPUs that it sees from 0.
  unsetenv("CUDA_VISIBLE_DEVICES");
}

}  // namespace

int stop_unit_under_mps(double drain_seconds) {
  if (std::getenv("INVOCATION_ID") == nullptr) {
    support::fail(ErrorCode::misuse, "mps-stop is for the ExecStop= of a systemd unit");
  }
  // Unset if the main process has ended already.
  const char* const text = std::getenv("MAINPID");
  const int main = text == nullptr ? 0 : std::stoi(text);
  const support::ExitWatch watch{main > 0 ? support::open_pidfd(main) : support::Descriptor{}};
  if (!watch.exited()) {
    terminate_doomed_clients(SIGTERM, [&](int client) { return client == main; });
    kill(main, SIGTERM);
  }
  const bool drained = support::keep_trying(
      [&] { return watch.exited(); }, duration_cast<Timeout>(vector_add::Seconds{drain_seconds}));
  terminate_doomed_clients(SIGKILL,
                           [](int client) { return cgroup_of(client) == cgroup_of(getpid()); });
  if (!drained) {
    kill(main, SIGKILL);
  }
  return 0;
}

void use_mps(LaunchPlan& plan) {
  std::string folder = fs::temp_directory_path() / "baton-mps-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    support::fail_errno("cannot create a folder for MPS");
  }
  setenv("CUDA_MPS_PIPE_DIRECTORY", folder.c_str(), 1);
  setenv("CUDA_MPS_LOG_DIRECTORY", folder.c_str(), 1);
  setenv("BATON_REQUIRE_MPS", "1", 1);
  plan.set_up = start_daemon;
  plan.before_signal = [](int session, int number) {
    terminate_doomed_clients(number, [&](int client) { return getsid(client) == session; });
  };
  plan.only_the_reaper_signals = true;
  plan.clean_up = [folder, first = plan.clean_up] {
    first();
    std::error_code ignored;
    if (!fs::is_empty(folder, ignored)) {
      ask("quit");
    }
    fs::remove_all(folder, ignored);
  };
}

}  // namespace baton::cli

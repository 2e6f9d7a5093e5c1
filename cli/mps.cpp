#include "cli/mps.hpp"

#include <spdlog/spdlog.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "shared/fail.hpp"

namespace baton::cli {

namespace {

namespace fs = std::filesystem;

/// With a time limit, and without the launcher's blocked and ignored signals.
constexpr std::string_view control =
    "env --default-signal timeout -s KILL 30 nvidia-cuda-mps-control";

/// The numbers in the daemon's reply. `command` holds nothing that a user wrote.
std::vector<int> ask(const std::string& command) {
  // NOLINTNEXTLINE(bugprone-command-processor)
  std::FILE* reply = popen(fmt::format("echo {} | {}", command, control).c_str(), "re");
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

/// Killing a client with work in flight can hang or corrupt the others.
void terminate_doomed_clients(int session, int number) {
  for (const int server : ask("get_server_list")) {
    for (const int client : ask(fmt::format("get_client_list {}", server))) {
      if (getsid(client) == session && would_kill(client, number) &&
          ask(fmt::format("terminate_client {} {}", server, client)) != std::vector{0}) {
        spdlog::warn("MPS could not end the GPU work of process {}", client);
      }
    }
  }
}

void start_daemon() {
  // NOLINTNEXTLINE(bugprone-command-processor)
  const int status = std::system(fmt::format("{} -d </dev/null >/dev/null", control).c_str());
  constexpr int not_found = 127;
  if (status != 0) {
    detail::fail(ErrorCode::system, "cannot start MPS: nvidia-cuda-mps-control ",
                 WEXITSTATUS(status) == not_found ? "is not on PATH; it comes with the driver"
                                                  : "failed; check nvidia-smi");
  }
  // The daemon has taken this over, and its clients number the GPUs that it sees from 0.
  unsetenv("CUDA_VISIBLE_DEVICES");
}

}  // namespace

void use_mps(Crew& crew) {
  std::string folder = fs::temp_directory_path() / "baton-mps-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    detail::fail_errno("cannot create a folder for MPS");
  }
  setenv("CUDA_MPS_PIPE_DIRECTORY", folder.c_str(), 1);
  setenv("CUDA_MPS_LOG_DIRECTORY", folder.c_str(), 1);
  setenv("BATON_REQUIRE_MPS", "1", 1);
  crew.set_up = start_daemon;
  crew.before_signal = terminate_doomed_clients;
  crew.clean_up = [folder, first = crew.clean_up] {
    first();
    std::error_code ignored;
    if (!fs::is_empty(folder, ignored)) {
      ask("quit");
    }
    fs::remove_all(folder, ignored);
  };
}

}  // namespace baton::cli

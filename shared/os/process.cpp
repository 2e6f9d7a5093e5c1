#include "shared/os/process.hpp"

#include <sys/stat.h>

#include <baton/admin.hpp>
#include <baton/support/fail.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <optional>
#include <vector>

namespace baton::detail {

namespace {

struct ProcStat {
  ProcessState state;
  std::uint64_t start_ticks;
};

std::optional<ProcStat> read_stat(const std::string& process) {
  std::ifstream file{"/proc/" + process + "/stat"};
  std::string line;
  std::getline(file, line, '\0');
  // The command name comes before the fields, and may hold spaces and brackets itself.
  std::istringstream rest{line.substr(line.rfind(')') + 1)};
  const std::vector<std::string> fields{std::istream_iterator<std::string>{rest}, {}};
  constexpr std::size_t flags_field = 6;
  constexpr std::size_t start_field = 19;
  if (fields.size() <= start_field) {
    return std::nullopt;
  }
  constexpr unsigned long exiting_flag = 4;
  auto state = ProcessState::running;
  if (fields[0] == "Z" || fields[0] == "X") {
    state = ProcessState::zombie;
  } else if ((std::stoul(fields[flags_field]) & exiting_flag) != 0) {
    state = ProcessState::exiting;
  } else if (fields[0] == "T" || fields[0] == "t") {
    state = ProcessState::stopped;
  }
  return ProcStat{state, std::stoull(fields[start_field])};
}

std::uint64_t own_pid_namespace() {
  struct stat info{};
  if (stat("/proc/self/ns/pid", &info) != 0) {
    fail_errno("Baton needs /proc to be mounted: cannot read /proc/self/ns/pid");
  }
  return info.st_ino;
}

std::string driver_file_prefix() { return concat("cuda.shm.", std::hex, geteuid(), '.'); }

/// The suffix of an empty marker file, which says that a process's driver files are Baton's.
std::string claim_suffix() { return concat(".baton-", own_pid_namespace()); }

void unlink_driver_files(std::int64_t pid) {
  const std::string prefix = concat(driver_file_prefix(), std::hex, pid, '.');
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/dev/shm", ignored}) {
    const std::string name = entry.path().filename();
    if (name.starts_with(prefix)) {
      std::filesystem::remove(entry, ignored);
    }
  }
}

}  // namespace

ProcessId this_process() {
  const std::uint64_t pid_namespace = own_pid_namespace();
  const auto own = read_stat("self");
  if (!own) {
    fail_errno("cannot read /proc/self/stat");
  }
  return {getpid(), own->start_ticks, pid_namespace};
}

bool is_visible(const ProcessId& process) { return process.pid_namespace == own_pid_namespace(); }

ProcessState state_of(const ProcessId& process) {
  if (!is_visible(process)) {
    return ProcessState::hidden;
  }
  if (const auto found = read_stat(std::to_string(process.pid))) {
    return found->start_ticks == process.start_ticks ? found->state : ProcessState::gone;
  }
  const bool forbidden = kill(static_cast<pid_t>(process.pid), 0) != 0 && errno == EPERM;
  return forbidden ? ProcessState::hidden : ProcessState::gone;
}

ExitWatch watch_exit(const ProcessId& process) {
  Descriptor pidfd = open_pidfd(process.pid);
  // The pid may have been reused by another process before the pidfd was opened.
  const auto found = read_stat(std::to_string(process.pid));
  const bool reused = found && found->start_ticks != process.start_ticks;
  return ExitWatch{reused ? Descriptor{} : std::move(pidfd)};
}

void remove_abandoned_driver_files() {
  const std::string prefix = driver_file_prefix();
  const std::string suffix = claim_suffix();
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator{"/dev/shm", ignored}) {
    if (const std::string name = entry.path().filename();
        name.starts_with(prefix) && name.ends_with(suffix)) {
      remove_driver_files(std::strtoll(name.c_str() + prefix.size(), nullptr, 16));
    }
  }
}

void claim_own_driver_files() {
  remove_abandoned_driver_files();
  const std::string claim =
      concat("/dev/shm/", driver_file_prefix(), std::hex, getpid(), claim_suffix());
  mknod(claim.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0);
  [[maybe_unused]] static const int registered = std::atexit([] { unlink_driver_files(getpid()); });
}

}  // namespace baton::detail

void baton::remove_driver_files(std::int64_t pid) {
  using namespace detail;
  const auto holder = read_stat(std::to_string(pid));
  if (!holder || holder->state == ProcessState::zombie) {
    unlink_driver_files(pid);
  }
}

#include "cli/supervise/supervisor.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

#include <algorithm>
#include <baton/admin.hpp>
#include <baton/support/clock.hpp>
#include <baton/support/fail.hpp>
#include <csignal>
#include <cstring>

#include "cli/commands.hpp"

namespace baton::cli {

namespace {

using support::Clock;
using support::Instant;
using namespace std::chrono_literals;

constexpr Timeout first_back_off = 20ms;
constexpr Timeout longest_back_off = 1s;
constexpr Timeout healthy_after = 10s;
/// How long consumers have to notice by themselves that the channel has closed.
constexpr Timeout own_exit_grace = 1s;
/// The least time that a stopped launcher gives the reader of its last lines.
constexpr Timeout last_lines_grace = 1s;
constexpr Instant never = Instant::max();

/// While it lives, the launcher's signals are read from a descriptor instead of being delivered.
class Signals {
 public:
  Signals() {
    sigset_t taken;
    sigemptyset(&taken);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP}) {
      sigaddset(&taken, number);
    }
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {  // It stays ignored under nohup.
      std::signal(SIGHUP, SIG_DFL);
      sigaddset(&taken, SIGHUP);
    }
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &taken, &before_);
    source_ = support::Descriptor{signalfd(-1, &taken, SFD_CLOEXEC | SFD_NONBLOCK)};
    if (!source_) {
      support::fail_errno("cannot watch signals");
    }
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { sigprocmask(SIG_SETMASK, &before_, nullptr); }

  [[nodiscard]] int descriptor() const { return source_.get(); }
  /// 0 if none is pending.
  [[nodiscard]] int next() const {
    signalfd_siginfo info{};
    return read(source_.get(), &info, sizeof(info)) > 0 ? static_cast<int>(info.ssi_signo) : 0;
  }

 private:
  sigset_t before_{};
  support::Descriptor source_;
};

/// One process of the plan, through all its restarts.
struct Member {
  std::string name;
  const Program* program;
  bool stays = false;
  std::optional<Child> child = {};
  std::optional<int> wait_status = {};  ///< Of the child itself; its session may outlast it.
  std::vector<Relay> relays = {};       ///< Those of the last run that have more to pass on.
  Instant started = {};
  Instant start_at = {};
  Instant terminate_at = never;
  Instant kill_at = never;
  std::size_t failures = 0;
  int exit_code = 0;

  [[nodiscard]] bool over() const { return !child && start_at == never; }
  [[nodiscard]] bool told_to_stop() const { return kill_at != never; }
};

std::string spell_ending(int status) {
  return WIFSIGNALED(status) ? fmt::format("was killed by SIG{}", sigabbrev_np(WTERMSIG(status)))
                             : fmt::format("exited with code {}", WEXITSTATUS(status));
}

/// Starts the plan's processes, relays their output, restarts them and stops them.
class Supervisor {
 public:
  explicit Supervisor(const LaunchPlan& plan)
      : plan_{plan}, reaper_{plan.before_signal, plan.clean_up} {
    plan.set_up();
    // So that what a child leaves running can be waited for.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    members_.push_back({"the producer", &plan.producer});
    for (const Program& consumer : plan.consumers) {
      members_.push_back(
          {fmt::format("consumer {}", members_.size() - 1), &consumer, plan.consumers_stay});
    }
    for (std::size_t client = 0; client < plan.clients.size(); ++client) {
      members_.push_back({fmt::format("producer {}", client + 1), &plan.clients[client]});
    }
    producer().terminate_at = support::deadline_after(plan.time_limit);
  }

  int run() {
    for (;;) {
      take_signals();
      reap();
      for (Member& member : members_) {
        advance(member, Clock::now());
      }
      if (std::ranges::all_of(members_, &Member::over)) {
        return finish();
      }
      relay_output();
    }
  }

 private:
  Member& producer() { return members_.front(); }
  std::span<Member> consumers() { return std::span{members_}.subspan(1); }

  int finish() {
    plan_.clean_up();
    reaper_.dismiss();
    finish_output();
    if (output_.stdout_error() != 0) {
      spdlog::error("cannot write the output: {}", std::strerror(output_.stdout_error()));
      finish_output();
      return std::max(verdict(), 1);
    }
    return verdict();
  }

  /// Waits for a moment or for news, and then gives each child's streams one turn.
  void relay_output() {
    std::vector<pollfd> watched{{signals_.descriptor(), POLLIN, 0}};
    std::vector<Relay*> readers;
    for (Member& member : members_) {
      for (Relay& relay : member.relays) {
        // A process that is short of time to end must not spend it waiting for the reader.
        if (relay.may_read(output_, stopping_)) {
          watched.push_back({relay.pipe(), POLLIN, 0});
          readers.push_back(&relay);
        }
      }
    }
    output_.wait(std::move(watched), first_back_off / 1ms);
    for (Relay* relay : readers) {
      relay->pass_on(output_);
    }
    for (Member& member : members_) {
      std::erase_if(member.relays, std::mem_fn(&Relay::ended));
    }
  }

  /// Waits until the reader has taken everything, unless a stop signal has set a limit.
  void finish_output() {
    const Instant earliest = Clock::now() + last_lines_grace;
    const auto has_more = [](const Member& member) { return !member.relays.empty(); };
    while (std::ranges::any_of(members_, has_more) || output_.unwritten_bytes() != 0) {
      if (Clock::now() >= std::max(earliest, drop_output_at_)) {
        spdlog::warn("dropping the output that has not been read");
        support::keep_trying([&] { return output_.unwritten_bytes() == 0; }, 100ms);
        return;
      }
      relay_output();
      take_signals();
    }
  }

  void take_signals() {
    while (const int number = signals_.next()) {
      on_signal(number);
    }
  }

  void signal_all(int number) const {
    for (const Member& member : members_) {
      if (member.child) {
        send(member, number);
      }
    }
  }

  void send(const Member& member, int number) const {
    plan_.before_signal(member.child->pid(), number);
    member.child->signal(number);
  }

  void on_signal(int number) {
    if (number == SIGTSTP) {
      signal_all(SIGSTOP);
      raise(SIGSTOP);
      signal_all(SIGCONT);
    } else if (number == SIGUSR1 || number == SIGUSR2) {
      signal_all(number);
    } else if (number != SIGCHLD && stop_signal_ == 0) {
      stop_signal_ = number;
      signalled_at_ = Clock::now();
      drop_output_at_ = support::deadline_after(plan_.stop_timeout);
      stop_producer(number);
    } else if (number != SIGCHLD && Clock::now() - signalled_at_ > 100ms) {
      // Only after a delay: `timeout` and others signal both the process and its group.
      spdlog::warn("second signal: killing every process");
      drop_output_at_ = Clock::now();
      signal_all(SIGKILL);
    }
  }

  void stop_producer(int number) {
    stopping_ = true;
    producer().start_at = never;
    stop(producer(), number);
    if (producer().over()) {
      dismiss_consumers();
    }
  }

  void stop(Member& member, int number) const {
    member.terminate_at = never;
    if (member.child && !member.told_to_stop()) {
      send(member, number);
      member.kill_at = support::deadline_after(plan_.stop_timeout);
      member.child->signal(SIGCONT);
    }
  }

  void dismiss_consumers() {
    stopping_ = true;
    const bool channel_closed = !plan_.consumers_stay && producer().exit_code == 0;
    for (Member& consumer : consumers()) {
      consumer.start_at = never;
      consumer.terminate_at = Clock::now() + (channel_closed ? own_exit_grace : 0s);
    }
  }

  void reap() {
    int status = 0;
    for (int pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
      for (Member& member : members_) {
        if (member.child && member.child->pid() == pid) {
          member.wait_status = status;
          note_exit(member, status);
          stop(member, SIGTERM);
        }
      }
    }
  }

  void note_exit(Member& member, int status) {
    member.exit_code =
        WIFSIGNALED(status) ? exit_code_for_signal(WTERMSIG(status)) : WEXITSTATUS(status);
    const bool is_producer = &member == &producer();
    if (!is_producer && member.told_to_stop() &&
        member.exit_code == exit_code_for_signal(SIGTERM)) {
      member.exit_code = 0;
      if (stop_signal_ == 0 && producer().exit_code == 0 && !plan_.consumers_stay) {
        spdlog::warn("{} outlasted the producer, and SIGTERM ended it; to get more time, handle it",
                     member.name);
      }
    }
    // The built-in producer explains its own failures.
    const bool explained = is_producer && plan_.consumers_stay && !WIFSIGNALED(status);
    if (member.exit_code != 0 && !explained) {
      spdlog::warn("{} (pid {}) {}", member.name, member.child->pid(), spell_ending(status));
    }
  }

  void advance(Member& member, Instant now) {
    if (!member.child) {
      // Restart only once the last run's output is passed on, or unread output would pile up.
      if (now >= member.start_at && member.relays.empty()) {
        member.child.emplace(*member.program, plan_.only_the_reaper_signals ? 0 : SIGTERM);
        reaper_.watch(member.child->pid());
        member.relays = member.child->take_relays();
        member.started = now;
        member.start_at = member.kill_at = never;
        member.wait_status.reset();
      }
      return;
    }
    if (member.wait_status && !member.child->session_exists()) {
      std::ranges::for_each(member.relays, &Relay::note_exit);
      reaper_.forget(member.child->pid());
      remove_driver_files(member.child->pid());
      member.child.reset();
      consider_restart(member, now);
    } else if (now >= member.kill_at) {
      spdlog::warn("{} did not stop in time; killing it", member.name);
      send(member, SIGKILL);
      member.kill_at = now + plan_.stop_timeout;
    } else if (now >= member.terminate_at) {
      stop(member, SIGTERM);
    }
  }

  void consider_restart(Member& member, Instant now) {
    const bool is_producer = &member == &producer();
    // While the producer drains, it still needs its consumers.
    const bool wanted = is_producer ? plan_.restart_producer && !stopping_ && member.exit_code != 0
                                    : !producer().over() && (member.stays || member.exit_code != 0);
    member.failures = now - member.started >= healthy_after ? 1 : member.failures + 1;
    if (wanted && member.failures <= plan_.max_restarts) {
      const auto doublings = std::min<std::size_t>(member.failures - 1, 16);
      member.start_at =
          now + std::min<Timeout>(first_back_off * (1 << doublings), longest_back_off);
      spdlog::info("restarting {} ({} of {})", member.name, member.failures, plan_.max_restarts);
      for (Member& consumer : is_producer ? consumers() : std::span<Member>{}) {
        // A consumer that ended with the old channel is restarted for the new one.
        consumer.start_at = consumer.over() ? member.start_at : consumer.start_at;
      }
      return;
    }
    if (wanted) {
      spdlog::error("{} failed {} times; giving up", member.name, member.failures);
      given_up_ = given_up_.value_or(std::max(member.exit_code, 1));
    }
    if (is_producer) {
      dismiss_consumers();
    } else if (wanted) {
      stop_producer(SIGTERM);
    }
  }

  int verdict() {
    if (given_up_ || producer().exit_code != 0 || plan_.consumers_stay) {
      return given_up_.value_or(producer().exit_code);
    }
    return std::ranges::max_element(members_, {}, &Member::exit_code)->exit_code;
  }

  const LaunchPlan& plan_;
  Signals signals_;
  Reaper reaper_;
  Output output_;  ///< After the reaper, which is forked while there is one thread.
  std::vector<Member> members_;
  bool stopping_ = false;
  int stop_signal_ = 0;
  Instant signalled_at_;
  Instant drop_output_at_ = never;
  std::optional<int> given_up_;
};

}  // namespace

int supervise(const LaunchPlan& plan) { return Supervisor{plan}.run(); }

}  // namespace baton::cli

// The command line: its options, and which command each one reaches.
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <baton/device.hpp>
#include <baton/vector_add/elements.hpp>
#include <charconv>
#include <functional>

#include "cli/commands.hpp"
#include "cli/logging.hpp"
#include "cli/suggestions.hpp"

namespace baton::cli {

namespace {

constexpr int usage_error = 2;
constexpr std::size_t most_elements = std::size_t{1} << 40;

/// Stricter than CLI11, which reads -1 as a huge count and 010 as eight.
template <class Number>
CLI::Validator between(Number least, Number most) {
  const std::string range = fmt::format("{} to {}", least, most);
  return {
      [=](std::string& text) {
        Number value{};
        const char* const end = text.data() + text.size();
        const auto parsed = std::from_chars(text.data(), end, value);
        if (parsed.ptr != end || parsed.ec != std::errc{} || !(value >= least && value <= most)) {
          return fmt::format("\"{}\" is not a {}number from {}", support::printable(text),
                             std::is_integral_v<Number> ? "whole " : "", range);
        }
        text = fmt::format("{}", value);
        return std::string{};
      },
      range};
}

CLI::Validator count(std::size_t least, std::size_t most) { return between(least, most); }
CLI::Validator seconds() { return between(0.001, 1e9); }

/// Why `word` is refused: with the nearest of `choices` if one is near, and otherwise with `all`.
std::string refusal(const std::string& word, std::string_view kind,
                    const std::vector<std::string>& choices, const std::string& all) {
  const std::string hint = did_you_mean(word, choices);
  return fmt::format("\"{}\" is not {}{}", support::printable(word), kind,
                     hint.empty() ? all : hint);
}

template <class Value>
CLI::Option* add_choice(CLI::App& app, const std::string& flag, Value& value,
                        const std::map<std::string, Value>& choices, const std::string& help) {
  const auto choose = [&value, choices](const std::string& name) { value = choices.at(name); };
  std::vector<std::string> names;
  for (const auto& choice : choices) {
    names.push_back(choice.first);
  }
  const std::string all = fmt::format("{}", fmt::join(names, ", "));
  const auto check = [=](const std::string& name) {
    return choices.contains(name) ? "" : refusal(name, "a choice", names, "; choose from " + all);
  };
  return app.add_option_function<std::string>(flag, choose, help)->check(check, '{' + all + '}');
}

void add_device_option(CLI::App& app, std::string& device, const std::string& help) {
  app.add_option("--device", device, help)->check([](const std::string& given) {
    const std::string number = given.substr(given.find_last_not_of("0123456789") + 1);
    const std::vector<std::string> choices{"auto", "host",
                                           "cuda:" + (number.empty() ? "0" : number)};
    return std::ranges::count(choices, given) != 0
               ? ""
               : refusal(given, "auto, host or cuda:N", choices, "");
  });
}

void add_kernel_options(CLI::App& app, vector_add::KernelChoice& kernel) {
  using enum vector_add::KernelForm;
  add_choice(app, "--kernel", kernel.form,
             {{"tuned", tuned}, {"one", one}, {"adjacent", adjacent}, {"sections", sections}},
             "The add kernel (tuned); the others are teaching forms");
  app.add_option("--block", kernel.block, "Threads in a block (by occupancy)")
      ->transform(count(1, 1024));
}

void add_socket_option(CLI::App& app, std::string& socket, const std::string& help) {
  // An unset shell variable must not quietly mean "no socket".
  app.add_option("--socket", socket, help)->check([](const std::string& path) {
    return path.empty() ? "the path is empty" : "";
  });
}

/// The options that shape a vector-add channel.
void add_channel_options(CLI::App& app, ProduceOptions& options, bool is_run) {
  add_device_option(app, options.device, "auto, host or cuda:N (auto)");
  std::map<std::string, std::optional<Backend>> choices;
  for (const Backend backend : backends) {
    choices.emplace(to_string(backend), backend);
  }
  add_choice(app, "--backend", options.backend, choices,
             "How memory is shared (on a GPU, cuda-ipc; with --socket, cuda-vmm)");
  add_socket_option(app, options.socket, "The Unix socket through which peers attach");
  app.add_option("--group", options.group, "Admit this group's members too")->needs("--socket");
  app.add_option("--elements", options.elements, "Elements in a job (50000; for files, 1048576)")
      ->transform(count(1, most_elements));
  app.add_option("--slots", options.slots,
                 "Jobs in flight (256, fewer if memory is short; for files, 16)")
      ->transform(count(1, limits::slots));
  std::map<std::string, DType> types;
  for (const DType dtype : vector_add::element_types) {
    types.emplace(to_string(dtype), dtype);
  }
  add_choice(app, "--dtype", options.dtype, types, "The element type (float32)");
  add_choice(app, "--dispatch", options.dispatch,
             {{"adaptive", Dispatch::adaptive}, {"even", Dispatch::even}},
             fmt::format("adaptive is fastest; even shares all work out ({})",
                         is_run ? "even" : "adaptive"));
  auto* stages =
      app.add_option("--stages", options.stages, "Pipeline stages, each with its own consumers (1)")
          ->transform(count(1, limits::stages));
  app.add_flag("--broadcast", options.broadcast, "Every consumer reads every buffer")
      ->excludes(stages);
}

void add_producer_options(CLI::App& app, ProduceOptions& options, bool is_run) {
  add_channel_options(app, options, is_run);
  app.add_option("--producers", options.producers,
                 "Producers, the first of which owns the channel (1)")
      ->transform(count(1, limits::peers));
  auto* jobs = app.add_option("--jobs", options.jobs, "Stop after this many jobs")
                   ->transform(count(1, std::size_t{1} << 62));
  auto* duration =
      app.add_option("--seconds", options.seconds,
                     is_run ? "Stop after this time (2)" : "Stop after this time (never)")
          ->transform(seconds())
          ->excludes(jobs);
  app.add_option("--deadline", options.deadline_seconds,
                 "Report jobs that are unfinished after this many seconds")
      ->transform(seconds());
  auto* a = app.add_option("--a", options.a, "Add real data: a .npy file or a number");
  auto* b = app.add_option("--b", options.b, "The other .npy file or number")->needs(a);
  auto* out = app.add_option("--out", options.out, "The .npy file for their sum")->needs(a);
  a->needs(b, out)->excludes(jobs, duration, "--dtype", "--stages", "--broadcast", "--producers");
  add_kernel_options(app, options.kernel);
  app.add_flag("--explain", options.explain,
               "First follow one job, and show that nothing is copied");
  app.get_option("--explain")->excludes("--broadcast", "--producers");
  app.add_flag("--json", options.json, "Print the result as one JSON object");
}

void add_worker_options(CLI::App& app, vector_add::WorkerOptions& options) {
  app.add_option_function<std::int64_t>(
         "--work-us", [&options](std::int64_t us) { options.work = std::chrono::microseconds{us}; },
         "Microseconds that a consumer sleeps for each job, as CPU work (0)")
      ->transform(count(0, 3'600'000'000));
  app.add_option("--max-held", options.max_held, "The most jobs that a consumer holds at once")
      ->transform(count(1, limits::slots));
}

template <class Options>
void add_launch_options(CLI::App& app, Options& options) {
  app.add_option("-n,--consumers", options.consumers, "Consumer processes, in each stage (4)")
      ->transform(count(1, limits::peers));
  app.add_option("--max-restarts", options.max_restarts,
                 "Give up when a process has failed this often with no 10 s of health between (10)")
      ->transform(count(0, 1'000'000'000));
  app.add_flag("--mps", options.mps,
               "Run under a private MPS daemon: faster, but one GPU fault ends every process");
}

/// The options that were given to `from` and that `to` has too, spelt for a command line.
Arguments forwarded(const CLI::App& from, const CLI::App& to) {
  Arguments arguments;
  for (const CLI::Option* option : from.get_options()) {
    const std::string flag = option->get_name();
    if (option->count() != 0 && to.get_option_no_throw(flag) != nullptr) {
      arguments.push_back(flag + '=' + option->results().back());
    }
  }
  return arguments;
}

/// The options and subcommands that the help of `app` shows.
std::vector<std::string> words_of(const CLI::App& app) {
  std::vector<std::string> words;
  for (const CLI::Option* option : app.get_options()) {
    for (const std::string& name : option->get_lnames()) {
      words.push_back("--" + name);
    }
  }
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!command->get_group().empty()) {
      words.push_back(command->get_name());
    }
  }
  return words;
}

/// The complaint about the first command or option that does not exist, if there is one. It comes
/// before any other, because a mistyped option also shows as a missing one.
std::optional<std::string> unknown_word(const CLI::App& app) {
  if (const auto left = app.remaining(); !left.empty()) {
    const std::string word = left.front().substr(0, left.front().find('='));
    return refusal(word, "a command", words_of(app),
                   word.starts_with('-') ? "; options come after the command" : "");
  }
  for (const CLI::App* command : app.get_subcommands()) {
    for (const std::string& word : command->remaining()) {
      if (word.starts_with('-') && word != "--") {
        return refusal(word.substr(0, word.find('=')), "an option of " + command->get_name(),
                       words_of(*command), "");
      }
    }
  }
  return std::nullopt;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "baton " BATON_VERSION);
    app_.require_subcommand(1);
    add_demo_commands();
    add_serve();
    add_launch();
    add_inspection_commands();
    add_command("mps-stop", "For the ExecStop= of a unit under MPS",
                [this] { return stop_unit_under_mps(launch_.stop_seconds); })
        .group("")
        ->add_option("--stop-timeout", launch_.stop_seconds)
        ->transform(seconds());
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (const auto complaint = unknown_word(app_)) {
        app_.exit(CLI::ValidationError{*complaint});
        return usage_error;
      }
      return app_.exit(error) == 0 ? 0 : usage_error;
    }
    const CLI::App* chosen = app_.get_subcommands().front();
    start_logging(chosen->get_name(), quiet_);
    return actions_.at(chosen)();
  }

 private:
  CLI::App& add_command(const std::string& name, const std::string& help,
                        std::function<int()> action) {
    CLI::App* command = app_.add_subcommand(name, help);
    command->add_flag("-q,--quiet", quiet_, "Log only warnings and errors");
    actions_.emplace(command, std::move(action));
    return *command;
  }

  void add_demo_commands() {
    auto& whole = add_command("run", "Run the vector-add job: one producer and N consumers",
                              [this] { return start_run(); });
    add_launch_options(whole, run_);
    run_.name = fmt::format("run-{}", getpid());
    whole.add_option("--name", run_.name, "The channel's name (run-PID)");
    add_producer_options(whole, produce_, true);
    add_worker_options(whole, worker_);

    auto& producer = add_command("produce", "Own a channel and feed it vector-add jobs",
                                 [this] { return produce(produce_); });
    producer.add_option("NAME", produce_.name, "The channel")->required();
    producer
        .add_option("--consumers", produce_.consumers, "Consumers to wait for at the start (1)")
        ->transform(count(0, limits::peers));
    add_producer_options(producer, produce_, false);
    producer
        .add_flag("--attach", produce_.attach,
                  "Join a channel that another owns, whose options then hold")
        ->excludes("--a", "--explain");
    producer
        .add_option("--rank", produce_.rank,
                    "Which of --producers this is, for its share of --jobs (0)")
        ->transform(count(0, limits::peers - 1));

    auto& consumer = add_command("consume", "Do the vector-add jobs of a channel",
                                 [this] { return consume(worker_, json_); });
    consumer.add_option("NAME", worker_.channel, "The channel")->required();
    add_socket_option(consumer, worker_.socket, "Attach through the owner's socket");
    consumer.add_option("--stage", worker_.stage, "The stage of a pipeline to work in (0)")
        ->transform(count(0, limits::stages - 1));
    add_kernel_options(consumer, worker_.kernel);
    add_worker_options(consumer, worker_);
    consumer.add_flag("--stay", worker_.stay, "Wait for the next owner when the channel closes");
    consumer
        .add_option_function<double>(
            "--drain", [this](double limit) { worker_.drain = vector_add::Seconds{limit}; },
            "After a stop signal, go on until no job comes, for at most this many seconds")
        ->transform(between(0.0, 1e9));
    consumer.add_flag("--json", json_, "Print the number of jobs done as JSON");
  }

  int start_run() {
    const CLI::App& given = *app_.get_subcommand("run");
    Arguments& producer = run_.producer_arguments =
        forwarded(given, *app_.get_subcommand("produce"));
    if (given.count("--consumers") == 0) {
      producer.push_back(fmt::format("--consumers={}", run_.consumers));
    }
    if (given.count("--dispatch") == 0) {
      producer.emplace_back("--dispatch=even");
    }
    if (run_.mps && (produce_.device == "host" || produce_.backend == Backend::host)) {
      support::fail(ErrorCode::invalid_argument, "--mps needs a GPU, not the host back end");
    }
    if (run_.mps && given.count("--device") == 0) {
      producer.emplace_back("--device=cuda:0");
    }
    if (!produce_.jobs && !produce_.seconds && !produce_.a) {
      producer.emplace_back("--seconds=2");
    }
    run_.consumer_arguments = forwarded(given, *app_.get_subcommand("consume"));
    std::erase_if(run_.consumer_arguments, [](const std::string& argument) {
      return argument.starts_with("--json") || argument.starts_with("--quiet");
    });
    run_.stages = produce_.stages;
    run_.producers = produce_.producers;
    return run(run_);
  }

  void add_serve() {
    auto& command = add_command("serve", "Own a channel for producers that attach to it",
                                [this] { return serve(serve_); });
    command.add_option("NAME", serve_.job.name, "The channel")->required();
    add_channel_options(command, serve_.job, false);
    command
        .add_option("--slot-bytes", serve_.slot_bytes,
                    "The size of a slot, for jobs other than vector add")
        ->transform(count(1, limits::pool_bytes))
        ->excludes("--elements", "--dtype");
    command.add_option("--max-producers", serve_.max_producers, "Producers attached at once (64)")
        ->transform(count(1, limits::peers));
    command.add_flag("--no-results", serve_.no_results,
                     "Free finished jobs instead of returning them");
    command.add_flag("--retain", serve_.retain, "Keep the last buffer for those who join later")
        ->needs("--broadcast");
    command
        .add_flag("--weights", serve_.weights,
                  "RawLease versions of a model's weights, one a slot (3)")
        ->needs("--slot-bytes")
        ->excludes("--stages", "--max-producers");
  }

  void add_launch() {
    auto& command = add_command("launch", "Run and supervise your own producer and consumers",
                                [this] { return launch(launch_); });
    command.add_option("--producer", launch_.producer, "A shell command")->required();
    command.add_option("--consumer", launch_.consumer, "A shell command; $BATON_RANK is 0 to N-1")
        ->required();
    add_launch_options(command, launch_);
    command.add_flag("--restart-producer", launch_.restart_producer,
                     "Restart a failed producer too");
    command
        .add_option("--stop-timeout", launch_.stop_seconds, "Seconds from SIGTERM to SIGKILL (15)")
        ->transform(seconds());
    command.add_flag("--no-prefix", launch_.no_prefix, "Leave the programs' output as it is");
  }

  void add_inspection_commands() {
    auto& show =
        add_command("status", "Show one channel, or all", [this] { return status(status_); });
    show.add_option("NAME", status_.name, "The channel");
    add_socket_option(show, status_.socket, "Ask the owner at this socket");
    show.add_flag("--watch", status_.watch, "Show it again every second");
    auto* json = show.add_flag("--json", status_.json, "Print JSON");
    show.add_flag("--prometheus", status_.prometheus, "Print Prometheus metrics")->excludes(json);

    add_command("clean", "Remove the channels whose owner is dead", [this] {
      return clean(name_);
    }).add_option("NAME", name_, "Only this channel");

    auto& check = add_command("doctor", "Try a real handoff, and explain what is in its way",
                              [this] { return doctor(name_, socket_, device_); });
    check.add_option("NAME", name_, "Also check that this process could join this channel");
    add_socket_option(check, socket_, "Reach that channel through its owner's socket");
    check.get_option("--socket")->needs("NAME");
    add_device_option(check, device_, "auto (every GPU), host or cuda:N");

    add_command("devices", "List the GPUs", [this] {
      return devices(json_);
    }).add_flag("--json", json_, "Print JSON");
  }

  CLI::App app_{"Baton passes GPU buffers between processes with no copy.", "baton"};
  std::map<const CLI::App*, std::function<int()>> actions_;
  RunOptions run_;
  LaunchOptions launch_;
  ServeOptions serve_;
  ProduceOptions produce_;
  vector_add::WorkerOptions worker_;
  StatusOptions status_;
  std::optional<std::string> name_;
  std::string socket_;
  std::string device_ = "auto";
  bool json_ = false;
  bool quiet_ = false;
};

/// Puts /dev/null in the place of a closed one. Otherwise a segment or a pipe would get its number,
/// and with it the log.
void open_standard_streams() {
  for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; ++stream) {
    if (fcntl(stream, F_GETFD) < 0) {
      open("/dev/null", O_RDWR);
    }
  }
}

}  // namespace

}  // namespace baton::cli

int main(int argc, char** argv) {
  baton::cli::open_standard_streams();
  try {
    const int code = baton::cli::CommandLine{}.execute(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      baton::support::fail_errno("cannot write the result");
    }
    return code;
  } catch (const std::bad_alloc&) {
    spdlog::error("out of host memory; ask for fewer elements or slots");
  } catch (const std::exception& error) {
    spdlog::error("{}", error.what());
  }
  return 1;
}

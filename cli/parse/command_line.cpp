#include "cli/parse/command_line.hpp"

#include <unistd.h>

#include <functional>

#include "cli/logging.hpp"
#include "cli/parse/mistakes.hpp"
#include "cli/parse/option_groups.hpp"

namespace baton::cli {

namespace {

constexpr int usage_error = 2;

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

/// Declares the commands, and holds the options that parsing fills in.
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
                    "Allocate slots of this size up front (allocate as jobs need)")
        ->transform(count(1, limits::pool_bytes))
        ->excludes("--elements", "--dtype");
    command.add_option("--max-producers", serve_.max_producers, "Producers attached at once (64)")
        ->transform(count(1, limits::peers));
    command.add_flag("--no-results", serve_.no_results,
                     "Free finished jobs instead of returning them");
    command.add_flag("--retain", serve_.retain, "Keep the last buffer for those who join later")
        ->needs("--broadcast");
    command
        .add_flag("--weights", serve_.weights, "Keep a model's weights while publishers restart")
        ->excludes("--stages", "--max-producers");
    command
        .add_option("--from", serve_.checkpoint,
                    "Start with these weights: a .safetensors file, an index or their folder")
        ->needs("--weights");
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

}  // namespace

int execute_command_line(int argc, char** argv) { return CommandLine{}.execute(argc, argv); }

}  // namespace baton::cli

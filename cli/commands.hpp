// The commands and their options. Each returns the process's exit code, and throws for bad input.
#pragma once

#include <baton/options.hpp>
#include <baton/vector_add/worker.hpp>
#include <optional>
#include <string>
#include <vector>

namespace baton::cli {

struct ProduceOptions {
  std::string name;
  std::string device = "auto";
  std::optional<Backend> backend;
  std::string socket;
  std::string group;
  std::size_t consumers = 1;  ///< To wait for, in each stage.
  std::size_t stages = 1;
  std::size_t producers = 1;
  std::size_t rank = 0;  ///< Which share of `jobs` is this producer's.
  bool broadcast = false;
  bool attach = false;
  bool mixed_sizes = false;
  std::size_t max_bytes = 0;  ///< 0 leaves the budget to the library.
  std::optional<std::size_t> elements;
  std::optional<std::size_t> slots;
  std::optional<std::uint64_t> jobs;
  std::optional<double> seconds;
  std::optional<double> deadline_seconds;
  DType dtype = DType::float32;
  Dispatch dispatch = Dispatch::adaptive;
  vector_add::KernelChoice kernel;  ///< For the timing in the report.
  std::optional<std::string> a;
  std::string b;
  std::string out;
  bool json = false;
  bool explain = false;
};

struct ServeOptions {
  ProduceOptions job;  ///< The name and place, and the vector-add job unless `slot_bytes` is given.
  std::optional<std::size_t> slot_bytes;
  std::size_t max_producers = 0;
  bool weights = false;
  std::optional<std::string> checkpoint;
  bool no_results = false;
  bool retain = false;
};

struct StatusOptions {
  std::optional<std::string> name;
  std::string socket;
  bool watch = false;
  bool json = false;
  bool prometheus = false;

  [[nodiscard]] bool wants_one() const { return name || !socket.empty(); }
};

using Arguments = std::vector<std::string>;

struct RunOptions {
  std::string name;
  std::size_t consumers = 4;
  std::size_t max_restarts = 10;
  std::size_t stages = 1;
  std::size_t producers = 1;
  Arguments producer_arguments;
  Arguments consumer_arguments;
  bool mps = false;
};

struct LaunchOptions {
  std::string producer;
  std::string consumer;
  std::size_t consumers = 4;
  std::size_t max_restarts = 10;
  double stop_seconds = 15;
  bool restart_producer = false;
  bool no_prefix = false;
  bool mps = false;
};

int run(const RunOptions& options);
int launch(const LaunchOptions& options);
/// Lets the main process of the calling unit drain, and then ends its MPS clients safely.
int stop_unit_under_mps(double drain_seconds);
int produce(const ProduceOptions& options);
int serve(const ServeOptions& options);
int consume(const vector_add::WorkerOptions& options, bool json);
int devices(bool json);
int status(const StatusOptions& options);
int clean(const std::optional<std::string>& name);
int doctor(const std::optional<std::string>& name, const std::string& socket,
           const std::string& device);

/// The place that `--device` and `--backend` name. For "auto" it logs why it takes no GPU.
vector_add::Place choose_place(const std::string& device, std::optional<Backend> backend = {},
                               Backend usual_on_gpu = Backend::cuda_ipc);

/// The exit code that shells report for a process that this signal killed.
constexpr int exit_code_for_signal(int number) { return 128 + number; }

}  // namespace baton::cli

// The options that several commands share.
#pragma once

#include "cli/commands.hpp"
#include "cli/parse/values.hpp"

namespace baton::cli {

void add_device_option(CLI::App& app, std::string& device, const std::string& help);
void add_kernel_options(CLI::App& app, vector_add::KernelChoice& kernel);
void add_socket_option(CLI::App& app, std::string& socket, const std::string& help);
/// The options that shape a vector-add channel.
void add_channel_options(CLI::App& app, ProduceOptions& options, bool is_run);
void add_producer_options(CLI::App& app, ProduceOptions& options, bool is_run);
void add_worker_options(CLI::App& app, vector_add::WorkerOptions& options);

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

}  // namespace baton::cli

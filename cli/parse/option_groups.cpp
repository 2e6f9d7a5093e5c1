#include "cli/parse/option_groups.hpp"

#include <baton/device.hpp>
#include <baton/vector_add/elements.hpp>

namespace baton::cli {

namespace {

constexpr std::size_t most_elements = std::size_t{1} << 40;

}  // namespace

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

void add_channel_options(CLI::App& app, ProduceOptions& options, bool is_run) {
  add_device_option(app, options.device, "auto, host or cuda:N (auto)");
  std::map<std::string, std::optional<Backend>> choices;
  for (const Backend backend : backends) {
    choices.emplace(to_string(backend), backend);
  }
  add_choice(
      app, "--backend", options.backend, choices,
      "How memory is shared (on a GPU, cuda-ipc; with --socket, --broadcast or no pool, cuda-vmm)");
  add_socket_option(app, options.socket, "The Unix socket through which peers attach");
  app.add_option("--group", options.group, "Admit this group's members too")->needs("--socket");
  app.add_option("--elements", options.elements, "Elements in a job (50000; for files, 1048576)")
      ->transform(count(1, most_elements));
  app.add_option("--slots", options.slots,
                 "Jobs in flight (256, fewer if memory is short; for files, 16)")
      ->transform(count(1, limits::slots));
  app.add_option("--max-bytes", options.max_bytes,
                 "The budget for memory outside a fixed pool (a quarter of the device's)")
      ->transform(count(1, limits::pool_bytes));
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
  app.add_flag("--mixed-sizes", options.mixed_sizes,
               "Vary the jobs' lengths up to --elements, with no fixed pool")
      ->excludes("--a", "--broadcast", "--explain");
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

}  // namespace baton::cli

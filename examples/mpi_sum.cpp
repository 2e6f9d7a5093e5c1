// mpirun -n N mpi_sum A.npy B.npy OUT.npy [--device host|cuda:N] [--ranks-per-node K]
//
// Rank 0 reads the files, and deals their tiles to the nodes in turn. Each node's leader puts its
// tiles into the node's channel, where the other ranks add them in place. So MPI carries data only
// between leaders.
#include <CLI/CLI.hpp>
#include <baton/consumer.hpp>
#include <baton/mpi.hpp>
#include <baton/producer.hpp>
#include <baton/support/fail.hpp>
#include <baton/vector_add/adder.hpp>
#include <baton/vector_add/npy/operands.hpp>
#include <baton/vector_add/stop_signal.hpp>
#include <iostream>
#include <regex>
#include <thread>

namespace {

using namespace baton;
using namespace baton::vector_add;
using namespace std::chrono_literals;
using support::fail;

constexpr std::size_t tiles_in_flight = 16;  // On each node.

struct Options {
  std::string a, b, out;
  Place place;
  int ranks_per_node = std::numeric_limits<int>::max();
  std::size_t tile_elements = std::size_t{1} << 17;
};

/// Throws if a stop signal has come, so that the rank unwinds and removes its channel.
void heed_signals() {
  if (stop_signal() != 0) {
    fail(ErrorCode::system, "stopped by signal ", stop_signal());
  }
}

template <class Wait>
auto patiently(Wait wait) {
  for (;;) {
    heed_signals();
    if (auto outcome = wait(stop_check_period); outcome.status() != Status::timed_out) {
      return outcome;
    }
  }
}

/// Waits by polling. MPI's own waits ignore signals, and spin on a core that a consumer could use.
void await(MPI_Request request) {
  for (int done = 0; MPI_Request_get_status(request, &done, MPI_STATUS_IGNORE), done == 0;) {
    heed_signals();
    std::this_thread::sleep_for(20us);
  }
}

/// What rank 0 alone has.
struct Files {
  explicit Files(const Options& options)
      : operands{options.a, options.b},
        output{options.out, operands.result()},
        tiling{operands.walk_shape(), options.tile_elements} {}

  npy::Operands operands;
  npy::OutputFile output;
  npy::Tiling tiling;
};

/// What every rank is told. A slot holds a row of A and then a row of B, and the sum replaces A.
struct Plan {
  DType dtype = DType::float32;
  std::size_t tiles = 0;
  std::size_t row_bytes = 0;
};

/// One rank's part in the sum.
class Rank {
 public:
  /// Collective. Throws on every rank if any cannot begin.
  Rank(const mpi::Node& node, const Options& options) : node_{node} {
    mpi::together(MPI_COMM_WORLD, [&] {
      if (node.index() == 0 && node.is_leader()) {
        files_.emplace(options);
        const DType dtype = files_->operands.result().dtype;
        const std::size_t tiles = files_->tiling.count();
        const std::size_t longest = tiles == 0 ? 1 : files_->tiling.box(0).elements();
        plan_ = {dtype, tiles, (longest * size_of(dtype) + 15) / 16 * 16};
      }
    });
    MPI_Bcast(&plan_, sizeof(plan_), MPI_BYTE, 0, MPI_COMM_WORLD);
    mpi::together(MPI_COMM_WORLD, [&] {
      context_ = StreamContext::open(options.place);
      if (node.is_leader()) {
        staging_ = context_->allocate_staging(2 * plan_.row_bytes);
        producer_.emplace(node.channel(), ChannelOptions{.slots = tiles_in_flight,
                                                         .slot_bytes = 2 * plan_.row_bytes,
                                                         .backend = options.place.backend,
                                                         .device = options.place.device,
                                                         .dispatch = Dispatch::even,
                                                         .ordered = true,
                                                         .max_peers = limits::peers,
                                                         .drain_timeout = 0s});
      }
    });
    mpi::together(MPI_COMM_WORLD, [&] {
      if (!node.is_leader() || node.size() == 1) {
        consumer_.emplace(node.channel(), ConsumerOptions{}, 10s);
        adder_ = Adder::make(options.place.backend, context_->stream(), {});
      }
    });
  }

  /// Returns how many tiles this rank added.
  std::uint64_t work() {
    if (!node_.is_leader()) {
      while (add_one()) {
      }
      return added_;
    }
    while (node_.size() > 1 && !producer_->wait_for_consumers(node_.size() - 1, 10ms)) {
      heed_signals();
    }
    // Every leader takes the same steps in the same order, so each send meets its receive.
    const std::size_t lead = tiles_in_flight * node_.count();
    for (std::size_t step = 0; step < plan_.tiles + lead; ++step) {
      if (step >= lead) {
        bring_back(step - lead);
      }
      if (step < plan_.tiles) {
        hand_out(step);
      }
    }
    producer_->close();
    if (files_) {
      files_->output.commit();
    }
    return added_;
  }

 private:
  [[nodiscard]] int node_of(std::size_t tile) const {
    return static_cast<int>(tile % node_.count());
  }

  void hand_out(std::size_t tile) {
    std::byte* const rows = staging_.get();
    std::size_t bytes = 0;
    if (files_) {
      const npy::Box box = files_->tiling.box(tile);
      bytes = box.elements() * size_of(plan_.dtype);
      files_->operands.read(0, box, rows);
      files_->operands.read(1, box, rows + plan_.row_bytes);
      if (node_of(tile) != 0) {
        send(rows, bytes, node_of(tile));
        send(rows + plan_.row_bytes, bytes, node_of(tile));
      }
    } else if (node_of(tile) == node_.index()) {
      bytes = receive(rows, 0);
      receive(rows + plan_.row_bytes, 0);
    }
    if (node_of(tile) == node_.index()) {
      submit(bytes);
    }
  }

  void bring_back(std::size_t tile) {
    const bool ours = node_of(tile) == node_.index();
    const std::size_t bytes = ours ? collect() : 0;
    if (files_) {
      if (!ours) {
        receive(staging_.get(), node_of(tile));
      }
      npy::for_each_run(files_->tiling.shape(), files_->tiling.box(tile),
                        [&](std::size_t in_file, std::size_t in_box, std::size_t length) {
                          files_->output.write(in_file, length,
                                               staging_.get() + in_box * size_of(plan_.dtype));
                        });
    } else if (ours) {
      send(staging_.get(), bytes, 0);
    }
  }

  /// Makes a job of the two rows in the staging buffer, which hold `bytes` each.
  void submit(std::size_t bytes) {
    Slot slot =
        *patiently([&](Timeout most) { return producer_->acquire(context_->stream(), most); });
    slot.describe({plan_.dtype, {static_cast<std::int64_t>(bytes / size_of(plan_.dtype))}});
    context_->copy(slot.data(), staging_.get(), plan_.row_bytes + bytes);
    producer_->submit(std::move(slot));
    if (node_.size() == 1) {
      add_one();
    }
  }

  /// Puts the oldest job's sum into the staging buffer, and returns its bytes.
  std::size_t collect() {
    const Result sum =
        *patiently([&](Timeout most) { return producer_->collect(context_->stream(), most); });
    if (sum.outcome() != Outcome::done) {
      fail(ErrorCode::system, "a tile ended as ", to_string(sum.outcome()), ": ", sum.message());
    }
    context_->copy(staging_.get(), sum.data(), sum.tensor().bytes());
    return sum.tensor().bytes();
  }

  /// False once the channel has closed.
  bool add_one() {
    auto job = patiently(
        [&](Timeout most) { return consumer_->receive_batch(context_->stream(), 1, most); });
    if (job.status() == Status::closed) {
      return false;
    }
    if (job.status() == Status::owner_lost) {
      fail(ErrorCode::system, "the leader of node ", node_.index(), " died");
    }
    adder_->add(plan_.dtype,
                {job->table(), (*job)[0].tensor().elements(), nullptr, plan_.row_bytes});
    consumer_->complete(*std::move(job));
    ++added_;
    return true;
  }

  // These take host memory, as not every MPI can read a GPU's.
  void send(const std::byte* row, std::size_t bytes, int node) const {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(row, static_cast<int>(bytes), MPI_BYTE, node, 0, node_.leaders(), &request);
    await(request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }

  std::size_t receive(std::byte* row, int node) const {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Irecv(row, static_cast<int>(plan_.row_bytes), MPI_BYTE, node, 0, node_.leaders(), &request);
    await(request);
    MPI_Status status;
    MPI_Wait(&request, &status);
    int bytes = 0;
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes;
  }

  const mpi::Node& node_;
  std::optional<Files> files_;
  Plan plan_;
  std::unique_ptr<StreamContext> context_;  // Its stream must outlive the channel's ends.
  std::shared_ptr<std::byte> staging_;
  std::unique_ptr<Adder> adder_;
  std::optional<Producer> producer_;
  std::optional<Consumer> consumer_;
  std::uint64_t added_ = 0;
};

Place parse_device(const std::string& device) {
  std::smatch found;
  if (!std::regex_match(device, found, std::regex{"host|cuda:([0-9]{1,4})"})) {
    throw CLI::ValidationError{"--device takes host or cuda:N, not \"" + device + '"'};
  }
  return found[1].matched ? Place{Backend::cuda_ipc, std::stoi(found[1])} : Place{Backend::host};
}

void describe_options(CLI::App& app, Options& options) {
  app.add_option("A", options.a, "A .npy file, or a number")->required();
  app.add_option("B", options.b, "Another")->required();
  app.add_option("OUT", options.out, "The .npy file to write")->required();
  app.add_option_function<std::string>(
      "--device", [&](const std::string& device) { options.place = parse_device(device); },
      "host (the default) or cuda:N");
  app.add_option("--ranks-per-node", options.ranks_per_node, "Split hosts into pretend nodes")
      ->check(CLI::Range(1, std::numeric_limits<int>::max()));
  app.add_option("--elements", options.tile_elements, "The most in a tile")
      ->check(CLI::Range(1, 1 << 26));
}

void report(const mpi::Node& node, int rank, std::uint64_t added) {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  using Line = std::array<std::uint64_t, 2>;
  const Line own{static_cast<std::uint64_t>(node.index()), added};
  std::vector<Line> lines(rank == 0 ? ranks : 0);
  MPI_Gather(own.data(), 2, MPI_UINT64_T, lines.data(), 2, MPI_UINT64_T, 0, MPI_COMM_WORLD);
  for (std::size_t each = 0; each < lines.size(); ++each) {
    std::cout << "rank " << each << " on node " << lines[each][0] << " added " << lines[each][1]
              << " tiles\n";
  }
}

/// Ends the job from one rank, whose peers may be waiting for it.
[[noreturn]] void abandon(const mpi::Node& node, int rank, const std::exception& error) {
  std::cerr << support::concat("mpi_sum: rank ", rank, ": ", error.what(), '\n');
  remove_if_dead(node.channel());
  if (stop_signal() == 0) {
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  // The launcher is already ending the job, and Open MPI's can crash on an abort then. It kills the
  // other ranks as soon as one has gone, so give them time to remove their channels.
  std::this_thread::sleep_for(500ms);
  std::_Exit(128 + stop_signal());
}

int sum(const Options& options, int rank) {
  const mpi::Node node{MPI_COMM_WORLD, rank / options.ranks_per_node};
  catch_stop_signals();
  std::unique_ptr<Rank> part;
  try {
    part = std::make_unique<Rank>(node, options);
  } catch (const Error& error) {
    if (rank == 0) {
      std::cerr << support::concat("mpi_sum: ", error.what(), '\n');
    }
    return 1;
  }
  try {
    // However the work ends, the channel goes with it.
    const std::uint64_t added = std::exchange(part, nullptr)->work();
    report(node, rank, added);
  } catch (const std::exception& error) {
    abandon(node, rank, error);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  int threads = 0;  // A channel's owner runs a thread, which never calls MPI.
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &threads);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  CLI::App app{"Adds two arrays on the nodes of an MPI job", "mpi_sum"};
  Options options;
  describe_options(app, options);
  int code = 0;
  try {
    app.parse(argc, argv);
    code = sum(options, rank);
  } catch (const CLI::ParseError& error) {
    if (rank == 0) {
      app.exit(error);
    }
    code = error.get_exit_code() == 0 ? 0 : 2;
  }
  MPI_Finalize();
  return code;
}

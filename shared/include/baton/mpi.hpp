// One channel for each node of an MPI job. Only programs that include this need MPI.
#pragma once

#include <mpi.h>
#include <unistd.h>

#include <baton/error.hpp>
#include <baton/status.hpp>
#include <random>
#include <string>

/// Helps an MPI job make one channel on each node. A failed MPI call throws `system`, if the
/// communicator's error handler lets it return.
namespace baton::mpi {

namespace detail {

/// MPI returns a failure only if the communicator's error handler lets it.
inline void check(int result) {
  if (result != MPI_SUCCESS) {
    std::string text(MPI_MAX_ERROR_STRING, '\0');
    int length = 0;
    MPI_Error_string(result, text.data(), &length);
    throw Error{ErrorCode::system, "an MPI call failed: " + text.substr(0, length)};
  }
}

inline int rank_in(MPI_Comm ranks) {
  int rank = 0;
  check(MPI_Comm_rank(ranks, &rank));
  return rank;
}

inline int size_of(MPI_Comm ranks) {
  int size = 0;
  check(MPI_Comm_size(ranks, &size));
  return size;
}

inline void broadcast(std::string& text, int root, MPI_Comm ranks) {
  auto length = static_cast<int>(text.size());
  check(MPI_Bcast(&length, 1, MPI_INT, root, ranks));
  text.resize(length);
  check(MPI_Bcast(text.data(), length, MPI_CHAR, root, ranks));
}

struct Communicator {
  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() {
    // A Node in main() outlives MPI_Finalize, which has then freed this.
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0 && handle != MPI_COMM_NULL) {
      MPI_Comm_free(&handle);
    }
  }

  MPI_Comm handle = MPI_COMM_NULL;
};

/// No later owner takes over such a name, so this also removes those whose owner was killed.
inline std::string fresh_channel_name() {
  const std::string prefix = "mpi-node-";
  for (const std::string& name : list_channels()) {
    try {
      if (name.starts_with(prefix)) {
        remove_if_dead(name);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may be another user's
    }
  }
  return prefix + std::to_string(getpid()) + '-' + std::to_string(std::random_device{}());
}

}  // namespace detail

/// Runs `step` on each rank. It is collective, so it blocks until every rank has called it. If
/// `step` throws on any rank, every rank throws an Error with the message of the lowest that
/// failed, so that none waits for a channel that will never exist. `step` must make no collective
/// call itself.
template <class Step>
void together(MPI_Comm ranks, Step step) {
  const int nobody = detail::size_of(ranks);
  int culprit = nobody;
  auto code = static_cast<int>(ErrorCode::system);
  std::string message;
  try {
    step();
  } catch (const std::exception& failure) {
    culprit = detail::rank_in(ranks);
    message = "rank " + std::to_string(culprit) + ": " + failure.what();
    if (const auto* error = dynamic_cast<const Error*>(&failure)) {
      code = static_cast<int>(error->code());
    }
  }
  detail::check(MPI_Allreduce(MPI_IN_PLACE, &culprit, 1, MPI_INT, MPI_MIN, ranks));
  if (culprit != nobody) {
    detail::check(MPI_Bcast(&code, 1, MPI_INT, culprit, ranks));
    detail::broadcast(message, culprit, ranks);
    throw Error{static_cast<ErrorCode>(code), message};
  }
}

/// The ranks that can share a channel with this one. The lowest of them is their leader, so rank 0
/// of the job leads node 0. Only the constructor blocks.
class Node {
 public:
  /// Groups the ranks of `job` into nodes. It is collective, so it blocks until every rank has
  /// called it. Ranks form a node if they share memory and give the same `colour`, with which you
  /// can split a host by GPU, or into several nodes for a test. Throws `invalid_argument` on every
  /// rank if a colour is negative.
  explicit Node(MPI_Comm job, int colour = 0) {
    using detail::check;
    together(job, [&] {
      if (colour < 0) {
        throw Error{ErrorCode::invalid_argument,
                    "a node's colour must be 0 or more, not " + std::to_string(colour)};
      }
    });
    detail::Communicator host;
    check(MPI_Comm_split_type(job, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host.handle));
    check(MPI_Comm_split(host.handle, colour, 0, &ranks_.handle));
    check(MPI_Comm_split(job, is_leader() ? 0 : MPI_UNDEFINED, 0, &leaders_.handle));
    together(job, [&] {
      if (is_leader()) {
        index_ = detail::rank_in(leaders());
        count_ = detail::size_of(leaders());
        channel_ = detail::fresh_channel_name();
      }
    });
    check(MPI_Bcast(&index_, 1, MPI_INT, 0, ranks()));
    check(MPI_Bcast(&count_, 1, MPI_INT, 0, ranks()));
    detail::broadcast(channel_, 0, ranks());
  }

  /// Returns a channel name that is the same on all of this node's ranks, and that no other node or
  /// job has. You create the channel yourself.
  [[nodiscard]] const std::string& channel() const { return channel_; }

  /// Returns the communicator of this node's ranks.
  [[nodiscard]] MPI_Comm ranks() const { return ranks_.handle; }
  /// Returns this process's rank in `ranks()`.
  [[nodiscard]] int rank() const { return detail::rank_in(ranks()); }
  /// Returns the number of ranks on this node.
  [[nodiscard]] int size() const { return detail::size_of(ranks()); }
  /// Returns whether this process is the node's leader.
  [[nodiscard]] bool is_leader() const { return rank() == 0; }

  /// Returns the communicator of all nodes' leaders, or `MPI_COMM_NULL` on any other rank.
  [[nodiscard]] MPI_Comm leaders() const { return leaders_.handle; }
  /// Returns the rank of this node's leader in `leaders()`.
  [[nodiscard]] int index() const { return index_; }
  /// Returns the number of nodes in the job.
  [[nodiscard]] int count() const { return count_; }

 private:
  detail::Communicator ranks_;
  detail::Communicator leaders_;
  std::string channel_;
  int index_ = 0;
  int count_ = 0;
};

}  // namespace baton::mpi

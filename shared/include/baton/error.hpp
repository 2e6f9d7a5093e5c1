#pragma once

#include <stdexcept>
#include <string>

/// Passes GPU buffers between processes with no copy.
///
/// Where a comment says that a call throws a code such as `misuse`, it throws an Error with that
/// ErrorCode. Any call that uses a GPU may also throw `cuda`, or `no_device` in a build without
/// CUDA. A function that only converts or looks up a value neither blocks nor throws.
namespace baton {

/// The kind of an Error.
enum class ErrorCode {
  invalid_argument,  ///< A name, size or description is not acceptable.
  misuse,            ///< The call is not allowed in this state.
  name_in_use,       ///< A live owner has the name.
  incompatible,      ///< The segment or the peer cannot be used by this process.
  channel_full,      ///< The channel has no room for another peer.
  timed_out,         ///< A call that cannot return a Status ran out of time.
  no_device,         ///< There is no driver, no GPU, or not the GPU that is needed.
  out_of_memory,     ///< The memory that was asked for is not available.
  cuda,              ///< A CUDA call failed.
  system,            ///< A system call failed.
  closed,  ///< This producer, consumer, subscriber or channel object has left its channel.
};

/// The exception for misuse and faults. Its message names the cause and, where there is one, the
/// remedy. Expected endings of a wait are returned as a Status instead.
class Error : public std::runtime_error {
 public:
  /// Makes an error whose `what()` is `message`.
  Error(ErrorCode code, const std::string& message) : std::runtime_error{message}, code_{code} {}
  /// Returns the kind of error.
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace baton

#pragma once

#include <stdexcept>
#include <string>

namespace baton {

enum class ErrorCode {
  invalid_argument,  ///< A name, size or description is not acceptable.
  misuse,            ///< A call that is not allowed in this state.
  name_in_use,       ///< A live owner has the name.
  incompatible,      ///< The segment or the peer cannot be used by this process.
  channel_full,      ///< Every peer is taken.
  timed_out,         ///< A constructor ran out of time. Other calls return a Status instead.
  no_device,         ///< No driver, no GPU, or not the right one.
  out_of_memory,
  cuda,    ///< A CUDA call failed.
  system,  ///< A system call failed.
  closed,  ///< This producer, consumer, subscriber or channel has left.
};

/// Misuse and faults. The message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error{message}, code_{code} {}
  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace baton

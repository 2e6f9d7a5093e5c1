#include "c/codes.hpp"

#include <array>
#include <new>

namespace baton::c {

namespace {

// An array, as keeping a message must not throw, and a thread may make calls while it exits.
thread_local constinit std::array<char, 2048> last_message{};

baton_code with_message(baton_code code, std::string_view message) noexcept {
  last_message[message.copy(last_message.data(), last_message.size() - 1)] = '\0';
  return code;
}

baton_code code_of(Status status) {
  switch (status) {
    case Status::ok:
      return BATON_OK;
    case Status::timed_out:
      return BATON_TIMED_OUT;
    case Status::closed:
      return BATON_CLOSED;
    case Status::owner_lost:
      return BATON_OWNER_LOST;
    case Status::collect_first:
      return BATON_COLLECT_FIRST;
    case Status::finished:
      return BATON_FINISHED;
    case Status::overdue:
      return BATON_OVERDUE;
    case Status::lost:
      return BATON_LOST;
    case Status::exhausted:
      return BATON_EXHAUSTED;
    case Status::interrupted:
      return BATON_INTERRUPTED;
    case Status::reconnected:
      return BATON_RECONNECTED;
  }
  return BATON_ERROR_SYSTEM;
}

baton_code code_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return BATON_ERROR_INVALID_ARGUMENT;
    case ErrorCode::misuse:
      return BATON_ERROR_MISUSE;
    case ErrorCode::name_in_use:
      return BATON_ERROR_NAME_IN_USE;
    case ErrorCode::incompatible:
      return BATON_ERROR_INCOMPATIBLE;
    case ErrorCode::channel_full:
      return BATON_ERROR_CHANNEL_FULL;
    case ErrorCode::timed_out:
      return BATON_TIMED_OUT;
    case ErrorCode::no_device:
      return BATON_ERROR_NO_DEVICE;
    case ErrorCode::out_of_memory:
      return BATON_ERROR_OUT_OF_MEMORY;
    case ErrorCode::cuda:
      return BATON_ERROR_CUDA;
    case ErrorCode::closed:
      return BATON_CLOSED;
    case ErrorCode::system:
      break;
  }
  return BATON_ERROR_SYSTEM;
}

}  // namespace

baton_code report(Status status) noexcept {
  return with_message(code_of(status), to_string(status));
}

baton_code report_exception() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return with_message(code_of(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return with_message(BATON_ERROR_OUT_OF_MEMORY, "the process is out of memory");
  } catch (const std::exception& error) {
    return with_message(BATON_ERROR_SYSTEM, error.what());
  } catch (...) {
    return with_message(BATON_ERROR_SYSTEM, "an exception of an unknown type");
  }
}

}  // namespace baton::c

const char* baton_last_message() { return baton::c::last_message.data(); }

const char* baton_version() { return BATON_VERSION; }

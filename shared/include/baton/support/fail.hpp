#pragma once

#include <baton/error.hpp>
#include <baton/support/namespace.hpp>
#include <cerrno>
#include <cstddef>
#include <sstream>
#include <string>
#include <system_error>

namespace baton::support {

/// Returns the parts as one string, each formatted by `operator<<`.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

/// Throws an Error with this code, and the concatenated parts as its message.
template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error{code, concat(parts...)};
}

/// Throws `system` for the system call that has just failed, adding the text of `errno`.
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... parts) {
  const int number = errno;
  fail(ErrorCode::system, parts..., ": ", std::generic_category().message(number),
       number == EMFILE ? "; raise `ulimit -n`" : "");
}

/// Returns `ask()`, or an empty value if that throws `timed_out`. Other errors pass through.
template <class Ask>
auto unless_timed_out(Ask ask) -> decltype(ask()) {
  try {
    return ask();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::timed_out) {
      throw;
    }
    return {};
  }
}

/// Returns the text with its control characters escaped, so that it cannot forge a line of a log.
std::string printable(std::string_view text);

/// Returns a size for people to read, such as "200 B" or "6.2 MiB".
std::string readable_bytes(std::size_t bytes);

}  // namespace baton::support

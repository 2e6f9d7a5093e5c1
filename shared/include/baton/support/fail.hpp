#pragma once

#include <baton/error.hpp>
#include <baton/support/namespace.hpp>
#include <cerrno>
#include <cstddef>
#include <sstream>
#include <string>
#include <system_error>

namespace baton::support {

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error{code, concat(parts...)};
}

/// Throws for the system call that has just failed.
template <class... Parts>
[[noreturn]] void fail_errno(const Parts&... parts) {
  const int number = errno;
  fail(ErrorCode::system, parts..., ": ", std::generic_category().message(number));
}

/// What `ask` gives, or an empty value if it throws `timed_out`.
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

/// Users' text with its control characters spelt out, so that it cannot forge a line.
std::string printable(std::string_view text);

/// "200 B", "6.2 MiB".
std::string readable_bytes(std::size_t bytes);

}  // namespace baton::support

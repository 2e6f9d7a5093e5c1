// Turns statuses and exceptions into codes with a message.
#pragma once

#include <baton/baton.h>

#include <baton/wait.hpp>
#include <type_traits>

namespace baton::c {

/// Returns the code of a status other than `ok`, and keeps its message.
baton_code report(Status status) noexcept;
/// The same for the exception that is being handled.
baton_code report_exception() noexcept;

/// Runs the body of a C function, which returns a Status or nothing.
template <class Body>
baton_code guarded(Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
    } else if (const Status status = body(); status != Status::ok) {
      return report(status);
    }
    return BATON_OK;
  } catch (...) {
    return report_exception();
  }
}

/// For the C++ waits that return only whether they succeeded.
inline Status ok_or_timed_out(bool succeeded) { return succeeded ? Status::ok : Status::timed_out; }

}  // namespace baton::c

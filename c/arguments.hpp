// Checks what a C caller passes. A function checks its outputs before it changes anything.
#pragma once

#include <algorithm>
#include <baton/support/fail.hpp>
#include <ranges>
#include <span>
#include <string_view>

namespace baton::c {

using support::fail;

[[noreturn, gnu::cold]] inline void fail_as_null(const char* what) {
  fail(ErrorCode::invalid_argument, '`', what, "` is null");
}

template <class T>
T& required(T* pointer, const char* what) {
  if (pointer == nullptr) {
    fail_as_null(what);
  }
  return *pointer;
}

inline std::string_view required_text(const char* text, const char* what) {
  return &required(text, what);
}

/// An array, which may be null only if it is empty.
template <class T>
std::span<T> required_array(T* first, std::size_t count, const char* what) {
  return {count == 0 ? first : &required(first, what), count};
}

/// Writes an output that the caller may have left out.
template <class T>
void give_if_wanted(T* output, T value) {
  if (output != nullptr) {
    *output = value;
  }
}

/// Converts as many of `all` as the caller has room for, and returns how many there are.
template <class T>
std::size_t give_some(std::span<T> room, const auto& all, auto convert) {
  std::ranges::transform(all | std::views::take(std::min(room.size(), all.size())), room.begin(),
                         convert);
  return all.size();
}

}  // namespace baton::c

#pragma once

#include <baton/support/namespace.hpp>
#include <cstddef>

namespace baton::support {

/// Returns the smallest multiple of `unit` that is at least `value`.
constexpr std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

}  // namespace baton::support

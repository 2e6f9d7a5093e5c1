// The generated data of a checked run. Every value is a whole number that its type holds exactly,
// and B is never zero, so a skipped, repeated or stale add changes every element.
#pragma once

#include <baton/vector_add/elements.hpp>
#include <vector>

namespace baton::vector_add {

/// The constant that a channel's one-dimensional jobs add.
inline constexpr const char* addend_name = "b";

template <class T>
inline constexpr int pattern_shift = sizeof(T) == 2 ? 22 : 10;

BATON_HOST_DEVICE inline std::uint32_t fold(std::size_t index) {
  return static_cast<std::uint32_t>(index) + static_cast<std::uint32_t>(index >> 32);
}

template <class T>
BATON_HOST_DEVICE std::uint32_t a_number(std::uint32_t job, std::uint32_t position) {
  return (position * 0x85ebca6bU + job * 0x9e3779b1U) >> pattern_shift<T>;
}

template <class T>
BATON_HOST_DEVICE std::uint32_t b_number(std::uint32_t position) {
  return (position * 0xc2b2ae35U >> pattern_shift<T>)+1;
}

/// One pass over a job's memory: check it as the result of one job, fill it for another, or both.
struct Pass {
  std::uint32_t checked_job;
  std::uint32_t filled_job;
  bool check;
  bool fill;
  std::uint8_t adds = 1;  ///< How often B should have been added to the checked job.
};

/// Applies the pass to one element, whose folded index is `position`. False if the check fails.
template <class T>
BATON_HOST_DEVICE bool check_and_fill(T& element, std::uint32_t position, const Pass& pass) {
  const std::uint32_t b = pass.adds == 0 ? 0 : b_number<T>(position);
  T expected = from_integer<T>(a_number<T>(pass.checked_job, position) + b);
  // Later sums may round, so they are made as the stages make them.
  for (unsigned add = 1; add < pass.adds; ++add) {
    expected = sum(expected, from_integer<T>(b));
  }
  const bool right = same_bits<BitsOf<T>>(element) == same_bits<BitsOf<T>>(expected);
  if (pass.fill) {
    element = from_integer<T>(a_number<T>(pass.filled_job, position));
  }
  return right || !pass.check;
}

template <class T>
std::vector<T> make_addend(std::size_t elements) {
  std::vector<T> addend(elements);
  for (std::size_t index = 0; index < elements; ++index) {
    addend[index] = from_integer<T>(b_number<T>(fold(index)));
  }
  return addend;
}

}  // namespace baton::vector_add

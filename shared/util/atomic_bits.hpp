#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace baton::detail {

/// A set of small numbers that can lie in shared memory. Each word of it changes atomically.
template <std::size_t Size>
class AtomicBits {
 public:
  [[nodiscard]] bool contains(std::size_t bit) const {
    return (words_[bit / 64].load() & mask(bit)) != 0;
  }
  void add(std::size_t bit) { words_[bit / 64].fetch_or(mask(bit)); }
  void remove(std::size_t bit) { words_[bit / 64].fetch_and(~mask(bit)); }

  [[nodiscard]] bool empty() const {
    return std::ranges::all_of(words_, [](const auto& word) { return word.load() == 0; });
  }
  /// For a set that nobody else writes meanwhile. It orders nothing.
  void assign(const AtomicBits& other) {
    for (std::size_t word = 0; word < words_.size(); ++word) {
      words_[word].store(other.words_[word].load(), std::memory_order_relaxed);
    }
  }
  void clear() { assign({}); }

  /// Calls `visit(bit)` for each member below `end`.
  template <class Visit>
  void for_each(std::size_t end, Visit visit) const {
    for (std::size_t word = 0; word < words_.size() && word * 64 < end; ++word) {
      for (std::uint64_t rest = words_[word].load(); rest != 0; rest &= rest - 1) {
        if (const std::size_t bit = word * 64 + static_cast<std::size_t>(std::countr_zero(rest));
            bit < end) {
          visit(bit);
        }
      }
    }
  }

 private:
  static constexpr std::uint64_t mask(std::size_t bit) { return std::uint64_t{1} << bit % 64; }

  std::array<std::atomic<std::uint64_t>, Size / 64> words_{};
};

}  // namespace baton::detail

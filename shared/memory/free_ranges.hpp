#pragma once

#include <algorithm>
#include <optional>
#include <vector>

namespace baton::detail {

/// The free bytes of one chunk. Boost's allocators keep their headers inside the memory that they
/// manage, which the CPU cannot reach on a GPU.
class FreeRanges {
 public:
  explicit FreeRanges(std::size_t bytes) : ranges_{{0, bytes}} {}

  /// Takes the lowest range that fits, so that the same few pages are used again and again.
  std::optional<std::size_t> take(std::size_t bytes) {
    const auto fit = std::ranges::find_if(
        ranges_, [&](const Range& range) { return range.end - range.start >= bytes; });
    if (fit == ranges_.end()) {
      return std::nullopt;
    }
    const std::size_t offset = fit->start;
    fit->start += bytes;
    if (fit->start == fit->end) {
      ranges_.erase(fit);
    }
    return offset;
  }

  void give_back(std::size_t offset, std::size_t bytes) {
    const auto next = std::ranges::upper_bound(ranges_, offset, {}, &Range::start);
    const bool joins_next = next != ranges_.end() && next->start == offset + bytes;
    if (next != ranges_.begin() && std::prev(next)->end == offset) {
      std::prev(next)->end = joins_next ? next->end : offset + bytes;
      if (joins_next) {
        ranges_.erase(next);
      }
    } else if (joins_next) {
      next->start = offset;
    } else {
      ranges_.insert(next, {offset, offset + bytes});
    }
  }

 private:
  struct Range {
    std::size_t start;
    std::size_t end;
  };

  std::vector<Range> ranges_;  ///< In order, and no two adjoin.
};

}  // namespace baton::detail

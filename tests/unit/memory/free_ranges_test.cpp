#include "shared/memory/free_ranges.hpp"

#include <gtest/gtest.h>

#include <random>
#include <string>

namespace baton::detail {
namespace {

TEST(FreeRanges, agree_with_a_map_of_every_byte) {
  std::mt19937 random{13};
  std::string bytes(300, '.');
  FreeRanges ranges{bytes.size()};
  std::vector<std::pair<std::size_t, std::size_t>> taken;
  for (int call = 0; call < 20'000; ++call) {
    if (taken.empty() || random() % 2 == 0) {
      const std::size_t size = 1 + random() % 60;
      const std::size_t lowest = bytes.find(std::string(size, '.'));
      ASSERT_EQ(ranges.take(size).value_or(std::string::npos), lowest) << size << " of " << bytes;
      if (lowest != std::string::npos) {
        bytes.replace(lowest, size, size, '#');
        taken.emplace_back(lowest, size);
      }
    } else {
      std::swap(taken[random() % taken.size()], taken.back());
      const auto [offset, size] = taken.back();
      taken.pop_back();
      ranges.give_back(offset, size);
      bytes.replace(offset, size, size, '.');
    }
  }
}

}  // namespace
}  // namespace baton::detail

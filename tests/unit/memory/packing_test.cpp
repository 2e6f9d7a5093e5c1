// Packing, against the address of every element of random views.
#include <algorithm>
#include <baton/packing.hpp>
#include <baton/stash.hpp>
#include <map>
#include <numeric>
#include <random>

#include "tests/support/processes.hpp"

namespace baton::test {
namespace {

BATON_ON(Packings, on_host, by_ipc);

/// The offset of each byte of each element, in row-major order.
std::vector<std::int64_t> offsets_of(const ArraySource& source, std::int64_t start,
                                     std::span<const std::int64_t> strides) {
  std::vector<std::int64_t> offsets(source.item_bytes);
  std::iota(offsets.begin(), offsets.end(), start);
  for (std::size_t axis = source.shape.size(); axis-- > 0;) {
    const auto inner = std::exchange(offsets, {});
    for (std::int64_t at = 0; at < source.shape[axis]; ++at) {
      for (const std::int64_t offset : inner) {
        offsets.push_back(offset + at * strides[axis]);
      }
    }
  }
  return offsets;
}

ArraySource random_view(std::mt19937& random, Location memory, std::int64_t pitch) {
  const auto below = [&](std::int64_t limit) {
    return static_cast<std::int64_t>(random() % limit);
  };
  const std::int64_t item = 1 << below(4);
  ArraySource view{{memory.data + below(3) * pitch + below(pitch / item) * item, memory.device},
                   static_cast<std::size_t>(item),
                   {},
                   {},
                   std::nullopt,
                   below(5) != 0};
  for (std::int64_t rank = below(4); rank > 0; --rank) {
    const std::array units{std::int64_t{0}, item, item, pitch, pitch, 4 * pitch};
    view.shape.push_back(below(12) == 0 ? 0 : 1 + below(4));
    view.strides.push_back(units.at(random() % units.size()) * (1 + below(3)));
  }
  return view;
}

void expect_faithful_packings(int source_device, int target_device, int rounds) {
  std::mt19937 random{1};
  std::vector<std::byte> contents(1 << 15);
  std::ranges::generate(contents, [&] { return static_cast<std::byte>(random()); });
  const Stash stash{contents.size(), source_device};
  const Location memory{stash.data(), source_device};
  copy_bytes(memory, {contents.data()}, contents.size());
  for (int round = 0; round < rounds; ++round) {
    const std::int64_t pitch = 8 * (1 + static_cast<std::int64_t>(random() % 12));
    std::vector<ArraySource> sources(1 + random() % 4);
    std::ranges::generate(sources, [&] { return random_view(random, memory, pitch); });
    const Packing packing{sources};
    const Stash target{packing.bytes(), target_device};
    std::vector<Stream> busy;
    packing.write({target.data(), target_device}, busy);
    std::vector<std::byte> packed(packing.bytes());
    copy_bytes({packed.data()}, {target.data(), target_device}, packed.size());

    // A byte that two views share stays one byte, unless one of them asked to be on its own.
    std::map<std::int64_t, std::pair<std::size_t, std::int64_t>> moved_to;
    for (std::size_t index = 0; index < sources.size(); ++index) {
      const ArraySource& source = sources[index];
      const Packing::Array& array = packing.arrays()[index];
      const auto start =
          static_cast<std::int64_t>(packing.blocks()[array.block].offset + array.offset);
      const auto from = offsets_of(source, source.location.data - memory.data, source.strides);
      const auto to = offsets_of(source, start, array.strides);
      ASSERT_TRUE(to.empty() || start % source.item_bytes == 0) << "round " << round;
      for (std::size_t at = 0; at < from.size(); ++at) {
        ASSERT_EQ(packed.at(to[at]), contents.at(from[at])) << "round " << round;
        if (source.keeps_layout) {
          const auto [owner, first] = moved_to.try_emplace(from[at], index, to[at]).first->second;
          ASSERT_TRUE(owner == index || first == to[at]) << "round " << round;
        }
      }
    }
  }
}

TEST_P(Packings, keep_every_element_and_every_tie_of_random_views) {
  const Process process{[&] {
    if (!on_gpu()) {
      expect_faithful_packings(-1, -1, 20'000);
      return;
    }
    for (const auto& [source, target] : {std::pair{0, 0}, {0, -1}, {-1, 0}}) {
      expect_faithful_packings(source, target, 500);
    }
  }};
}

}  // namespace
}  // namespace baton::test

// The small value types, and what is refused before a channel exists.
#include <baton/vector_add/npy/tiling.hpp>
#include <random>

#include "shared/backend/backend.hpp"
#include "tests/support/processes.hpp"

namespace baton::test {
namespace {

using namespace detail;

TEST(Tensor, is_row_major_by_default_and_spans_its_strides) {
  const TensorInfo dense{DType::float32, {2, 3, 4}};
  EXPECT_EQ(dense, (TensorInfo{DType::float32, {2, 3, 4}, {12, 4, 1}}));
  EXPECT_EQ(dense.bytes(), 96U);
  EXPECT_EQ((TensorInfo{DType::int16, {2, 3}, {100, 0}}).bytes(), 202U);
  EXPECT_EQ((TensorInfo{DType::int16, {2, 0}, {100, 1}}).bytes(), 0U);
  EXPECT_EQ((TensorInfo{DType::complex128, {}}).bytes(), 16U);
}

TEST(Tensor, refuses_what_no_memory_could_hold) {
  const auto refused = [](std::string_view words, const std::vector<std::int64_t>& shape,
                          const std::vector<std::int64_t>& strides = {}) {
    return throws(ErrorCode::invalid_argument, words,
                  [&] { std::ignore = TensorInfo{DType::int64, shape, strides}; });
  };
  EXPECT_TRUE(refused("negative", {-1}));
  EXPECT_TRUE(refused("negative", {2}, {-1}));
  EXPECT_TRUE(refused("strides", {2, 2}, {1}));
  EXPECT_TRUE(refused("at most 8", std::vector<std::int64_t>(9, 1)));
  EXPECT_TRUE(refused("64 bits", {1L << 31, 1L << 31}));
}

TEST(SlotWords, keep_every_field_and_compare_across_wrap_around) {
  const SlotWord word{SlotState::repairing, 254, 255, 7, SlotWord::stamp_mask};
  EXPECT_EQ(SlotWord::unpack(word.pack()), word);
  EXPECT_TRUE(reached(2, SlotWord::stamp_mask - 1));
  EXPECT_FALSE(reached(SlotWord::stamp_mask - 1, 2));
}

TEST(Latency, quantiles_are_within_one_percent) {
  for (const Timeout time : {Timeout{700}, Timeout{300us}, Timeout{41ms}, Timeout{3h}}) {
    const auto histogram = std::make_unique<Histogram>();
    histogram->add(time, 98);
    histogram->add(time * 5, 2);
    const double microseconds = std::chrono::duration<double, std::micro>{time}.count();
    EXPECT_NEAR(histogram->quantile_us(0.5), microseconds, microseconds / 100);
    EXPECT_NEAR(histogram->quantile_us(0.99), 5 * microseconds, microseconds / 20);
  }
}

TEST(Tiling, covers_any_shape_exactly_once_within_its_capacity) {
  std::mt19937 random{11};
  for (int trial = 0; trial < 300; ++trial) {
    npy::Shape shape(1 + random() % 4);
    std::size_t elements = 1;
    for (std::size_t& length : shape) {
      elements *= length = random() % 12;
    }
    const std::size_t capacity = 1 + random() % 200;
    const npy::Tiling tiling{shape, capacity};
    std::vector<int> visits(elements);
    for (std::size_t index = 0; index < tiling.count(); ++index) {
      ASSERT_LE(tiling.box(index).elements(), capacity);
      npy::for_each_run(shape, tiling.box(index),
                        [&](std::size_t first, std::size_t, std::size_t length) {
                          for (std::size_t element = first; element < first + length; ++element) {
                            ++visits.at(element);
                          }
                        });
    }
    ASSERT_EQ(visits, std::vector<int>(elements, 1)) << npy::spell_shape(shape);
  }
}

ChannelOptions tiny() { return {.slots = 1, .slot_bytes = 1, .backend = Backend::host}; }

TEST(Refusal, of_bad_names_and_of_options_past_their_limits) {
  for (const std::string& name : {std::string{}, std::string{"a/b"}, std::string{".."},
                                  std::string{"a\0b", 3}, std::string(65, 'x')}) {
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "not a valid name",
                       [&] { Producer{name, tiny()}.close(); }));
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "not a valid name",
                       [&] { std::ignore = Consumer{name}; }));
  }
  const ChannelName name;
  const auto refused = [&](std::string_view words,
                           const std::function<void(ChannelOptions&)>& change) {
    ChannelOptions options = tiny();
    change(options);
    return throws(ErrorCode::invalid_argument, words,
                  [&] { Producer{name.text, options}.close(); });
  };
  EXPECT_TRUE(refused("slots must be from 1 to 65536", [](auto& o) { o.slots = 65'537; }));
  EXPECT_TRUE(refused("slot_bytes", [](auto& o) { o.slot_bytes = SIZE_MAX; }));
  EXPECT_TRUE(refused("max_peers", [](auto& o) { o.max_peers = 1025; }));
  EXPECT_TRUE(refused("no data", [](auto& o) { o.constants = {{"b", {}, nullptr}}; }));
  EXPECT_TRUE(
      refused("two constants", [](auto& o) { o.constants = {{"b", {}, &o}, {"b", {}, &o}}; }));
  EXPECT_TRUE(throws(ErrorCode::timed_out, "no owner",
                     [&] { std::ignore = Consumer{name.text, {}, 10ms}; }));
}

TEST(Refusal, of_a_peer_on_another_cuda) {
  ChannelConfig config{};
  config.slots = config.slot_bytes = config.stages = config.max_peers = config.max_producers = 1;
  const auto segment = Segment::create("unnamed", Geometry{config});
  segment->header().info.cuda_runtime = 13'000;
  segment->header().info.cuda_driver = 13'010;
  EXPECT_NO_THROW(require_same_cuda(*segment, 13'010, 13'010));
  EXPECT_TRUE(throws(ErrorCode::incompatible, "uses runtime 12.8",
                     [&] { require_same_cuda(*segment, 12'080, 13'010); }));
  EXPECT_TRUE(throws(ErrorCode::incompatible, "on driver 13.0;",
                     [&] { require_same_cuda(*segment, 13'000, 13'000); }));
}

}  // namespace
}  // namespace baton::test

#include <baton/channel.hpp>
#include <baton/producer.hpp>
#include <baton/stash.hpp>
#include <baton/weights_publisher.hpp>
#include <baton/weights_reader.hpp>
#include <baton/weights_receiver.hpp>
#include <baton/weights_sender.hpp>

#include "shared/protocol/bucket_note.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/work.hpp"

namespace baton::test {
namespace {

constexpr std::int64_t elements = 1 << 19;
constexpr std::size_t bytes = 4 * elements;

/// Two tensors, of which one has two names.
class Model {
 public:
  Model(Backend backend, int device) : work_{backend}, device_{device} {}

  [[nodiscard]] std::vector<WeightSource> sources() const {
    const Location first{memory_.data(), device_};
    return {{"embed", DType::uint32, {elements}, first},
            {"bias", DType::uint32, {elements}, {first.data + bytes, device_}},
            {"head", DType::uint32, {elements}, first}};
  }
  void fill(std::uint32_t value) {
    work_.fill(memory_.data(), 2 * bytes, value);
    work_.finish();
  }
  std::uint64_t publish(WeightsPublisher& publisher, std::uint32_t value) {
    fill(value);
    return *publisher.publish({sources(), device_}, {}, patience);
  }
  std::optional<std::uint32_t> value(const WeightsVersion& version) {
    return work_.value(version.data(), version.bytes());
  }

 private:
  Work work_;
  int device_;
  Stash memory_{2 * bytes, device_};
};

class Weights : public OnBackend {
 protected:
  [[nodiscard]] WeightsOptions given() const {
    return {.backend = GetParam(), .socket = options(1).socket};
  }
  [[nodiscard]] static int device() { return on_gpu() ? 0 : -1; }
};
BATON_RUN_ON(Weights, on_host, by_socket, by_vmm);

TEST_P(Weights, refresh_keeps_the_addresses_and_receive_keeps_the_old_version) {
  const Process process{[&] {
    Model model{GetParam(), device()};
    WeightsReader reader{name(), given().socket};
    EXPECT_EQ(reader.receive(0s).status(), Status::timed_out);
    WeightsPublisher publisher{name(), given()};
    EXPECT_EQ(model.publish(publisher, 10), 1U);
    WeightsVersion bound = *reader.receive(patience);
    const WeightsVersion kept = *WeightsReader{name()}.receive(patience);
    const void* const head = bound.data("head");
    EXPECT_EQ(head, bound.data("embed"));
    EXPECT_EQ(bound.bytes(), 2 * bytes);
    for (std::uint32_t version = 2; version < 10; ++version) {
      EXPECT_FALSE(reader.refresh(bound));
      model.publish(publisher, 10 * version);
      EXPECT_TRUE(reader.refresh(bound));
      EXPECT_EQ(bound.number(), version);
      EXPECT_EQ(bound.data("head"), head);
      EXPECT_EQ(model.value(bound), 10 * version);
    }
    EXPECT_EQ(model.value(kept), 10U);
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "no tensor named \"tail\"",
                       [&] { static_cast<void>(bound.data("tail")); }));
  }};
}

TEST_P(Weights, a_publisher_that_dies_with_a_draft_publishes_nothing_and_the_next_goes_on) {
  const Flag served;
  const Flag bound_once;
  const Flag done;
  const Process server{[&] {
    const Channel channel{name(), weights_channel(given())};
    served.raise();
    done.await();
  }};
  served.await();
  const Process reading{[&] {
    Model model{GetParam(), device()};
    WeightsReader reader{name()};
    WeightsVersion bound = *reader.receive(patience);
    EXPECT_TRUE(reader.publisher_is_alive());
    bound_once.raise();
    EXPECT_TRUE(reader.refresh(bound, patience));
    EXPECT_EQ(bound.number(), 2U);
    EXPECT_EQ(model.value(bound), 3U);
    EXPECT_TRUE(eventually([&] { return !reader.publisher_is_alive(); }));
    done.raise();
  }};
  Process first{[&] {
    Model model{GetParam(), device()};
    WeightsPublisher publisher = *WeightsPublisher::attach(name(), {}, patience);
    model.publish(publisher, 1);
    bound_once.await();
    model.fill(2);
    auto draft = *publisher.begin({model.sources(), device()});
    draft.start(3);
    die();
  }};
  EXPECT_TRUE(first.join());
  const Process second{[&] {
    Model model{GetParam(), device()};
    WeightsPublisher publisher = *WeightsPublisher::attach(name(), {}, patience);
    EXPECT_EQ(model.publish(publisher, 3), 2U);
  }};
}

TEST_P(Weights, a_stream_delivers_large_tensors_in_pieces_that_outlive_it) {
  const Process sending{[&] {
    Model model{GetParam(), device()};
    WeightsSender sender{
        name(), {.backend = GetParam(), .buffer_bytes = 4 * mib, .socket = given().socket}};
    EXPECT_TRUE(sender.wait_for_receivers(1, patience));
    for (std::uint32_t value = 1; value <= 3; ++value) {
      model.fill(value);
      sender.add(
          {std::to_string(value), DType::uint32, {2, elements}, model.sources()[0].location});
    }
    sender.finish(patience);
    EXPECT_TRUE(throws(ErrorCode::misuse, "has finished", [&] { sender.finish(); }));
  }};
  const Process receiving{[&] {
    Work work{GetParam()};
    WeightsReceiver receiver{name(), given().socket};
    std::vector<ReceivedWeight> pieces;
    while (auto more = receiver.receive(patience)) {
      pieces.insert(pieces.end(), more->begin(), more->end());
    }
    EXPECT_EQ(receiver.receive(0s).status(), Status::finished);
    std::size_t received = 0;
    for (const ReceivedWeight& piece : pieces) {
      EXPECT_EQ(piece.tensor, (TensorInfo{DType::uint32, {2, elements}}));
      EXPECT_EQ(piece.start, received % (2 * bytes));
      EXPECT_EQ(work.value(piece.data.get(), piece.bytes), std::stoul(piece.name));
      received += piece.bytes;
    }
    EXPECT_EQ(received, 6 * bytes);
  }};
}

TEST_P(Weights, a_version_that_a_reader_has_waited_for_outlasts_its_publisher) {
  const Process process{[&] {
    Model model{GetParam(), device()};
    WeightsPublisher publisher{name(), given()};
    WeightsReader reader{name()};
    model.publish(publisher, 1);
    WeightsVersion bound = *reader.receive(patience);
    model.publish(publisher, 2);
    EXPECT_TRUE(reader.wait(patience));
    publisher.leave();
    EXPECT_TRUE(reader.refresh(bound));
    EXPECT_EQ(model.value(bound), 2U);
  }};
}

TEST_P(Weights, a_bucket_that_overtakes_an_earlier_one_waits_for_its_turn) {
  const Flag both_sent;
  const Flag looked;
  const Flag done;
  const Process sending{[&] {
    Work work{GetParam()};
    ChannelOptions channel = growing(2, 2 * bytes);
    channel.broadcast = true;
    channel.user_bytes = sizeof(detail::BucketNote);
    Producer sender{name(), channel};
    EXPECT_TRUE(sender.wait_for_consumers(1, patience));
    const auto bucket = [&](Stream stream, const char* label, const detail::BucketNote& note) {
      Slot slot = *sender.acquire(stream, bytes, patience);
      slot.add_tensor(label, {DType::uint32, {elements}});
      slot.set_user_bytes(std::as_bytes(std::span{&note, 1}));
      return slot;
    };
    Slot slow = bucket(work.stream(), "slow", {});
    Slot quick = bucket(nullptr, "quick", {.is_last = 1});
    work.stall(patience);
    sender.submit(std::move(slow));
    sender.submit(std::move(quick));
    both_sent.raise();
    looked.await();
    work.resume();
    done.await();
  }};
  const Process receiving{[&] {
    WeightsReceiver receiver{name(), given().socket};
    do {
      EXPECT_EQ(receiver.receive(10ms).status(), Status::timed_out);
    } while (both_sent.count() == 0);
    EXPECT_EQ(receiver.receive(50ms).status(), Status::timed_out);
    looked.raise();
    EXPECT_EQ(receiver.receive(patience)->at(0).name, "slow");
    EXPECT_EQ(receiver.receive(patience)->at(0).name, "quick");
    done.raise();
  }};
}

TEST_P(Weights, bad_tables_and_drafts_are_refused) {
  const Process process{[&] {
    const Model model{GetParam(), device()};
    const auto refuses = [&](std::string_view why, const WeightSource& added) {
      auto sources = model.sources();
      sources.push_back(added);
      return throws(ErrorCode::invalid_argument, why, [&] { WeightsTable{sources, device()}; });
    };
    const Location somewhere = model.sources().front().location;
    EXPECT_TRUE(refuses("two tensors are named \"bias\"", {"bias", DType::int8, {}, somewhere}));
    EXPECT_TRUE(refuses("\"x\": it has no memory", {"x", DType::int8, {1}, {}}));
    EXPECT_TRUE(refuses("1 dimensions and 2 strides", {"x", DType::int8, {1}, somewhere, {1, 1}}));
    EXPECT_TRUE(refuses("negative length", {"x", DType::int8, {-1}, somewhere}));

    WeightsPublisher publisher{name(), given()};
    const WeightsTable table{model.sources(), device()};
    auto draft = *publisher.begin(table);
    EXPECT_EQ(draft.publish(), 1U);
    EXPECT_TRUE(throws(ErrorCode::misuse, "already published", [&] { draft.publish(); }));
    publisher.leave();
    EXPECT_EQ(publisher.publish(table).status(), Status::closed);
    EXPECT_TRUE(throws(ErrorCode::invalid_argument, "cuda-vmm",
                       [] { static_cast<void>(weights_channel({.backend = Backend::cuda_ipc})); }));
  }};
}

}  // namespace
}  // namespace baton::test

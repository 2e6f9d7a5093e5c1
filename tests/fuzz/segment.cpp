// Any damage to a segment must leave its readers, and the owner's repairs, inside their memory.

#include "producer/jobs/accounting.hpp"
#include "producer/jobs/cancel.hpp"
#include "producer/owner/chunk_keeper.hpp"
#include "producer/owner/create_channel.hpp"
#include "producer/owner/repair/repairs.hpp"
#include "producer/send/allocator.hpp"

using namespace baton;
using namespace baton::detail;

namespace {

template <class Action>
void refusable(Action action) {
  try {
    action();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is a right answer
  }
}

/// Every four bytes choose a part of the segment, a place in it, and a value.
void damage(const Layout& layout, std::span<const std::uint8_t> changes) {
  using std::as_writable_bytes;
  const std::array<std::span<std::byte>, 16> parts{
      as_writable_bytes(std::span{&layout.header, 1}).first(offsetof(Header, latency)),
      as_writable_bytes(layout.peers),
      as_writable_bytes(layout.subscriptions),
      as_writable_bytes(layout.constants),
      as_writable_bytes(layout.lanes),
      as_writable_bytes(layout.hints),
      as_writable_bytes(layout.words),
      as_writable_bytes(layout.tickets),
      as_writable_bytes(layout.marks),
      as_writable_bytes(layout.keeps),
      as_writable_bytes(layout.records),
      as_writable_bytes(layout.readers),
      as_writable_bytes(layout.extents),
      as_writable_bytes(layout.chunk_table),
      layout.notes,
      layout.descriptions};
  for (; changes.size() >= 4; changes = changes.subspan(4)) {
    if (const auto part = parts[changes[0] % parts.size()]; !part.empty()) {
      part[(changes[1] * 256U + changes[2]) % part.size()] = std::byte{changes[3]};
    }
  }
}

/// Reads both ends of a range, so that the sanitizer sees one that is out of bounds.
void touch(const void* memory, std::size_t bytes) {
  const auto* start = static_cast<const volatile char*>(memory);
  if (bytes != 0) {
    static_cast<void>(start[0] + start[bytes - 1]);
  }
}

void read_slot(Peer& peer, std::uint32_t slot) {
  const ResultView view{{&peer, slot}};
  const auto inside = [&](std::size_t offset, std::size_t bytes) {
    if (offset + bytes > view.capacity()) {
      std::abort();
    }
  };
  refusable([&] { touch(view.data(), view.capacity()); });
  refusable([&] { touch(view.host_data(), view.host_capacity()); });
  refusable([&] { touch(view.user_bytes().data(), view.user_bytes().size()); });
  refusable([&] { touch(view.reply().data(), view.reply().size()); });
  static_cast<void>(view.message());
  refusable([&] { inside(0, view.tensor().bytes()); });
  refusable([&] {
    for (const NamedTensor& named : view.tensors()) {
      inside(named.offset, named.tensor.bytes());
    }
  });
  refusable([&] { view.add_tensor("more", {}); });
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string name = "fuzz-" + std::to_string(getpid());
  const bool broadcast = size % 2 == 0;
  const std::uint64_t value = 0;
  const auto peer = create_channel(name,
                                   {.slots = 4,
                                    .slot_bytes = 512,
                                    .backend = Backend::host,
                                    .stages = broadcast ? 1U : 2U,
                                    .broadcast = broadcast,
                                    .retain = broadcast,
                                    .max_producers = 2,
                                    .max_peers = 2,
                                    .description_bytes = 64,
                                    .constants = {{"c", {DType::uint64, {}}, &value}}},
                                   true, std::make_shared<OwnDepot>());
  const Layout& layout = peer->layout();
  SlotView{{peer.get(), 0}}.add_tensor("x", {DType::float32, {2, 2}});
  WriteView{{peer.get(), 1}}.set_user_bytes(std::vector<std::byte>(1000));
  damage(layout, {data, size});

  const Instant now = Clock::now();
  if (peer->segment().file().link()) {
    refusable([&] { static_cast<void>(inspect(name)); });
    peer->segment().file().unlink();
  }
  refusable([&] {
    const Constant constant = peer->constant("c");
    touch(constant.data(), constant.tensor().bytes());
  });
  for (std::uint32_t slot = 0; slot < layout.slots(); ++slot) {
    read_slot(*peer, slot);
  }
  Repairs repairs{layout, [&](SlotWord fence) { return peer->fences().passed(fence); }};
  repairs.take_over(1, Role::consumer, "died");
  repairs.take_over(2, Role::producer, "died");
  repairs.end_quarantines();
  repairs.give_up_retries();
  overdue_jobs(*peer, now);
  cancel_queued(*peer, [](std::uint32_t) { return true; }, true);
  ResultQueue{*peer, owner_index, false}.discard(now);
  Allocator allocator{*peer};
  allocator.take(4, 0, nullptr, now);
  ChunkKeeper{*peer, std::make_shared<OwnDepot>()}.poll(now);
  return 0;
}

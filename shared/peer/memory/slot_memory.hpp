#pragma once

#include <baton/slot_table.hpp>

#include "shared/memory/heap.hpp"
#include "shared/peer/memory/survey.hpp"
#include "shared/peer/wait/wait_loop.hpp"

namespace baton::detail {

/// The memory of the slots that one peer holds: where each part of a slot lies, in the pool, in the
/// segment or in a chunk, and how it gets a piece of a chunk. Thread-safe.
class SlotMemory {
 public:
  explicit SlotMemory(Peer& peer);

  /// As in Heap, for all of this peer's memory.
  void carve_whole_chunks() { std::ranges::for_each(heaps_, &Heap::carve_whole_chunks); }

  /// Where a part lies in this process, and its room. Its chunk is mapped if need be.
  [[nodiscard]] Device::Extent find(std::uint32_t slot, Part part) const;
  /// Where the data of these slots lies, of which there are at most `limits::batch`.
  [[nodiscard]] SlotTable table(Slots slots) const;
  /// Only the room, which needs no mapping.
  [[nodiscard]] std::size_t capacity(std::uint32_t slot, Part part) const;
  /// Maps the chunks of slots that have just been claimed. Throws as a Depot does.
  void import(Slots slots) const;

  /// Throws `invalid_argument` if no part of this size could ever be allocated.
  void require_within_budget(Part part, std::size_t bytes) const;
  /// As `Heap::renew`, unless someone waits for memory.
  std::size_t renew(Slots slots, std::size_t bytes, Instant now);
  /// Gives a part new memory in some of the first slots, and returns in how many: 0 if there is
  /// none now. It throws only if it has served none. `sweep` frees the slots of jobs that have
  /// ended, and is called before more memory is allocated.
  std::size_t try_now(Slots slots, Part part, std::size_t bytes, Instant now,
                      const std::function<void()>& sweep);
  /// What an endpoint does while memory is short. `lasting` says that jobs must end before there
  /// will be any. A status other than `ok` is the step's.
  using WhileShort = std::function<Status(bool lasting, const WaitTime&, Retry&)>;
  /// Waits until it can give a part new memory. Throws `misuse` unless this peer holds the slot.
  Status reallocate(const SlotAddress& address, Part part, std::size_t bytes, Timeout timeout,
                    const std::function<void()>& sweep, const WhileShort& while_short);
  /// Makes a note `bytes` long, and has `write(room)` fill that while the old room can still be
  /// read. It never waits for the budget, though a long note counts against it.
  void write_note(std::uint32_t slot, Part part, std::size_t bytes,
                  const std::function<void(std::span<std::byte>)>& write);

 private:
  /// Why a slot got no memory.
  enum class Shortage {
    none,
    passing,  ///< Memory is on its way back, and the waiter need do nothing.
    lasting,  ///< Jobs have to end, and be collected, first.
  };

  /// As `try_now`. If that fails, it asks the monitor for room and fills in `retry`.
  Shortage try_or_ask(std::uint32_t slot, Part part, std::size_t bytes, const WaitTime& time,
                      Retry& retry, const std::function<void()>& sweep);
  [[nodiscard]] Heap& heap_of(Part part) {
    return heaps_.at(static_cast<std::size_t>(layout_.geometry.side_of(part)));
  }
  [[nodiscard]] std::span<std::byte> fixed_room(std::uint32_t slot, Part part) const;
  /// Whether it is some waiter's turn, or this peer has asked for memory since it last got any.
  [[nodiscard]] bool is_contended(Side side) const;
  /// The waiter whose turn it is, if this peer must let it go first.
  [[nodiscard]] std::optional<MemoryWaiter> waiter_ahead(std::uint32_t slot, Side side,
                                                         Instant now) const;
  /// Publishes or renews the slot's request.
  void ask(std::uint32_t slot, Side side, std::size_t bytes, Instant now);
  void install(std::uint32_t slot, Part part, std::size_t bytes);

  Peer& peer_;
  const Layout& layout_;
  Imports& imports_;
  std::array<Heap, sides> heaps_;
  /// A caller that gives up and asks again at once, with another slot, keeps its place in line.
  std::atomic<std::uint64_t> waiting_since_ns_{0};
  std::atomic<std::uint64_t> waiting_until_ns_{0};
};

}  // namespace baton::detail

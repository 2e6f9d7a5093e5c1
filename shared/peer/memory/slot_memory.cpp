#include "shared/peer/memory/slot_memory.hpp"

#include <baton/support/fail.hpp>

#include "shared/peer/peer.hpp"

namespace baton::detail {

namespace {

using namespace std::chrono_literals;

/// How long a waiter waits for one of its own pieces before it has others make room.
constexpr Timeout own_piece_grace = 20ms;
/// How long it waits, whatever its timeout, for chunks that only have to be retired.
constexpr Timeout retiring_grace = 250ms;

Heap make_heap(Peer& peer, Side side) {
  return {peer.layout(),
          peer.mapping().imports(),
          [&peer](SlotWord fence) { return peer.fences().passed(fence); },
          {.side = side, .for_results = peer.role() == Role::consumer, .creator = peer.index()}};
}

}  // namespace

SlotMemory::SlotMemory(Peer& peer)
    : peer_{peer},
      layout_{peer.layout()},
      imports_{peer.mapping().imports()},
      heaps_{make_heap(peer, Side::main), make_heap(peer, Side::host)} {}

std::span<std::byte> SlotMemory::fixed_room(std::uint32_t slot, Part part) const {
  const ChannelConfig& config = layout_.config();
  const std::size_t note_bytes = layout_.geometry.note_bytes;
  switch (part) {
    case Part::data:
      return layout_.geometry.has_pool()
                 ? std::span{peer_.mapping().address_of(slot), config.slot_bytes}
                 : std::span<std::byte>{};
    case Part::user_bytes:
      return layout_.notes.subspan(slot * note_bytes, config.user_bytes);
    case Part::reply:
      return layout_.notes.subspan(slot * note_bytes + config.user_bytes,
                                   note_bytes - config.user_bytes);
    case Part::descriptions:
      return layout_.descriptions.subspan(slot * config.description_bytes,
                                          config.description_bytes);
    default:
      return {};
  }
}

Device::Extent SlotMemory::find(std::uint32_t slot, Part part) const {
  if (const Extents extents{layout_, slot}; extents.has(part)) {
    return imports_.find(extents.piece(part));
  }
  const std::span<std::byte> room = fixed_room(slot, part);
  const bool is_in_pool = part == Part::data && !room.empty();
  return {room.data(), is_in_pool ? peer_.mapping().shared_address_of(slot) : room.data(),
          room.size()};
}

SlotTable SlotMemory::table(Slots slots) const {
  SlotTable table{};
  table.count = static_cast<std::uint32_t>(slots.size());
  const auto is_in_a_chunk = [&](std::uint32_t slot) {
    return Extents{layout_, slot}.has(Part::data);
  };
  if (layout_.chunks_used() == 0 || std::ranges::none_of(slots, is_in_a_chunk)) {
    table.pool = reinterpret_cast<char*>(peer_.mapping().address_of(0));
    table.stride = layout_.geometry.slot_stride;
    std::ranges::copy(slots, table.slots);
    return table;
  }
  std::array<std::uintptr_t, limits::batch> addresses;
  std::uintptr_t lowest = UINTPTR_MAX;
  std::size_t last_chunk = most_chunks;
  Device::Extent chunk{};
  for (std::size_t job = 0; job < slots.size(); ++job) {
    const std::byte* data = nullptr;
    if (const Extents extents{layout_, slots[job]}; extents.has(Part::data)) {
      const Extents::Piece piece = extents.piece(Part::data);
      if (std::exchange(last_chunk, piece.place.chunk) != piece.place.chunk) {
        chunk = imports_.find_chunk(last_chunk);
      }
      data = Imports::find_in(chunk, piece).data;
    } else {
      data = fixed_room(slots[job], Part::data).data();
    }
    addresses[job] = reinterpret_cast<std::uintptr_t>(data);
    lowest = data == nullptr ? lowest : std::min(lowest, addresses[job]);
  }
  table.pool = reinterpret_cast<char*>(lowest);  // NOLINT(performance-no-int-to-ptr)
  table.stride = limits::slot_alignment;
  for (std::size_t job = 0; job < slots.size(); ++job) {
    const std::size_t place = (std::max(addresses[job], lowest) - lowest) / limits::slot_alignment;
    table.slots[job] = static_cast<std::uint32_t>(place);
    table.upper[job] = static_cast<std::uint8_t>(place >> 32);
  }
  return table;
}

std::size_t SlotMemory::capacity(std::uint32_t slot, Part part) const {
  const Extents extents{layout_, slot};
  return extents.has(part) ? extents.piece(part).bytes : fixed_room(slot, part).size();
}

void SlotMemory::import(Slots slots) const {
  if (layout_.chunks_used() == 0) {
    return;
  }
  for (const std::uint32_t slot : slots) {
    Extents{layout_, slot}.prefetch();
  }
  std::size_t last_chunk = most_chunks;
  for (const std::uint32_t slot : slots) {
    const Extents extents{layout_, slot};
    if (extents.has_only_data()) {
      const std::size_t chunk = extents.piece(Part::data).place.chunk;
      if (std::exchange(last_chunk, chunk) != chunk) {
        imports_.require(chunk);
      }
      continue;
    }
    // The claim has waited for all kernels that used earlier memory, so only views could still.
    if (extents.has_replaced() && peer_.role() != Role::subscriber && !has_keeps(layout_, slot)) {
      extents.drop_replaced();
    }
    extents.for_each_part([&](Part part) { imports_.require(extents.piece(part).place.chunk); });
  }
}

void SlotMemory::require_within_budget(Part part, std::size_t bytes) const {
  const Side side = layout_.geometry.side_of(part);
  if (const std::size_t most = layout_.geometry.max_bytes(side); bytes > most) {
    fail(ErrorCode::invalid_argument, "channel \"", peer_.segment().name(), "\": an item of ",
         bytes, " bytes (", readable_bytes(bytes), ") is above its budget of ", most, " bytes (",
         readable_bytes(most), ") on the ", layout_.geometry.is_on_gpu(side) ? "GPU" : "host",
         "; raise max_bytes");
  }
}

std::optional<MemoryWaiter> SlotMemory::waiter_ahead(std::uint32_t slot, Side side,
                                                     Instant now) const {
  const std::uint32_t turn =
      layout_.header.memory_turn[static_cast<std::size_t>(side)].load(std::memory_order_relaxed);
  if (turn == 0 || turn == slot + 1) {
    return std::nullopt;
  }
  const auto waiter = waiter_at(layout_, turn - 1, side, now);
  const std::size_t own_rank = peer_.role() == Role::consumer ? peer_.lane_index() + 1U : 0;
  return waiter && waiter->rank() >= own_rank ? waiter : std::nullopt;
}

bool SlotMemory::is_contended(Side side) const {
  const SmallCounter& turn = layout_.header.memory_turn[static_cast<std::size_t>(side)];
  return waiting_until_ns_.load(std::memory_order_relaxed) != 0 ||
         turn.load(std::memory_order_relaxed) != 0;
}

std::size_t SlotMemory::renew(Slots slots, std::size_t bytes, Instant now) {
  return is_contended(Side::main) ? 0 : heap_of(Part::data).renew(slots, bytes, now);
}

std::size_t SlotMemory::try_now(Slots slots, Part part, std::size_t bytes, Instant now,
                                const std::function<void()>& sweep) {
  const std::uint32_t slot = slots.front();
  const Extents extents{layout_, slot};
  extents.require_room_to_replace(part);
  // A consumer's new memory is never its slot of the pool, which it may still be reading.
  if (bytes == 0 || (peer_.role() == Role::producer && bytes <= fixed_room(slot, part).size())) {
    install(slot, part, 0);
    return 1;
  }
  if (peer_.role() == Role::consumer && layout_.header.results_need_room.load() == 0) {
    layout_.header.results_need_room.store(1);
  }
  if (waiter_ahead(slot, layout_.geometry.side_of(part), now)) {
    return 0;
  }
  Heap& heap = heap_of(part);
  std::size_t served = heap.carve(slots, bytes);
  if (served == 0) {
    sweep();
    const MemoryRequest& request = layout_.records[slot].request;
    const bool may_overdraw =
        request.may_overdraw.load() != 0 && request.until_ns.load() > to_nanoseconds(now);
    served = heap.carve_or_grow(slots, bytes, may_overdraw) ? 1 : 0;
  }
  for (const std::uint32_t each : slots.first(served)) {
    install(each, part, bytes);
  }
  if (served != 0) {
    imports_.require(extents.piece(part).place.chunk);
  }
  return served;
}

Status SlotMemory::reallocate(const SlotAddress& address, Part part, std::size_t bytes,
                              Timeout timeout, const std::function<void()>& sweep,
                              const WhileShort& while_short) {
  if (peer_.succeeds(address.peer)) {
    return Status::closed;
  }
  if (address.peer != &peer_ || address.lost) {
    fail(ErrorCode::misuse, "channel \"", peer_.segment().name(),
         "\": the slot was lost, or came from another producer or consumer");
  }
  if (part != Part::data || bytes > layout_.config().slot_bytes) {
    require_within_budget(part, bytes);
  }
  return peer_.alerts()->wait(timeout, [&](const WaitTime& time, Retry& retry) {
    if (peer_.waiting().is_leaving()) {
      return Status::closed;
    }
    peer_.waiting().poll(time.now);
    const Shortage shortage = try_or_ask(address.slot, part, bytes, time, retry, sweep);
    if (shortage != Shortage::none) {
      const Status status = while_short(shortage == Shortage::lasting, time, retry);
      return status == Status::ok ? Status::timed_out : status;
    }
    SlotRecord& record = layout_.records[address.slot];
    if (part == Part::data) {
      record.tensor.described = 0;
      record.description_size = 0;
    }
    // A retry would find the new memory in the place of the job's input.
    if (peer_.role() == Role::consumer) {
      record.retries_allowed.store(0);
    }
    return Status::ok;
  });
}

void SlotMemory::install(std::uint32_t slot, Part part, std::size_t bytes) {
  if (const Extents extents{layout_, slot}; extents.any()) {
    extents.install(part, bytes);
  }
  if (is_contended(layout_.geometry.side_of(part))) {
    waiting_until_ns_.store(0);
    layout_.records[slot].request.until_ns.store(0);
    // Those who let this slot go first may go on.
    peer_.states().lane({SlotState::free}).wakeup.notify();
  }
}

SlotMemory::Shortage SlotMemory::try_or_ask(std::uint32_t slot, Part part, std::size_t bytes,
                                            const WaitTime& time, Retry& retry,
                                            const std::function<void()>& sweep) {
  const Side side = layout_.geometry.side_of(part);
  const Chunks chunks{layout_};
  const MemoryWaiter own{slot, peer_.states().word(slot), bytes, 0};
  std::optional<Error> refusal;
  retry.watch(peer_.states().lane({SlotState::free}).wakeup);
  try {
    if (try_now({&slot, 1}, part, bytes, time.now, sweep) != 0) {
      return Shortage::none;
    }
  } catch (const Error& error) {
    if (error.code() == ErrorCode::timed_out || error.code() == ErrorCode::closed) {
      retry.after(Awaiting::wakeup);  // The caller learns by itself whether the owner is gone.
      return Shortage::passing;
    }
    if (error.code() != ErrorCode::out_of_memory) {
      throw;
    }
    refusal = error;
  }
  const auto ahead = waiter_ahead(slot, side, time.now);
  const MemorySurvey survey{peer_, side, {&own, 1}, time.now};
  const auto is_spare = [&](std::size_t chunk) {
    return !survey.named[chunk] && chunks.word(chunk).state != ChunkState::creating;
  };
  const Chunks::Totals needed = chunks.totals(side, is_spare);
  const std::size_t least =
      round_up(std::max(bytes, ahead ? ahead->bytes : 0), layout_.geometry.chunk_unit(side));
  const bool has_spare_chunks = needed.charged != chunks.totals(side).charged;
  if (refusal && (!has_spare_chunks || time.waited >= retiring_grace)) {
    fail(ErrorCode::out_of_memory, "channel \"", peer_.segment().name(), "\": ", refusal->what(),
         "; the channel has ", readable_bytes(needed.charged),
         " in use; free some memory, or lower max_bytes so that senders wait");
  }
  const bool monitor_can_help =
      refusal || !survey.moving ||
      chunks.room(side, needed, peer_.role() == Role::consumer, least) >= least;
  if (monitor_can_help || time.waited >= own_piece_grace || !heap_of(part).has_chunk_for(bytes)) {
    ask(slot, side, bytes, time.now);
  }
  retry.overrun_if(monitor_can_help && time.waited < retiring_grace);
  retry.after(survey.fence_pending ? Awaiting::fence : Awaiting::wakeup);
  return monitor_can_help || survey.fence_pending ? Shortage::passing : Shortage::lasting;
}

void SlotMemory::ask(std::uint32_t slot, Side side, std::size_t bytes, Instant now) {
  const std::uint64_t now_ns = to_nanoseconds(now);
  const std::uint64_t until_ns = to_nanoseconds(now + request_life);
  if (waiting_until_ns_.exchange(until_ns) <= now_ns) {
    waiting_since_ns_.store(now_ns);
  }
  MemoryRequest& request = layout_.records[slot].request;
  const bool is_new = request.until_ns.load() <= now_ns || request.side.load() != side ||
                      request.bytes.load() != bytes;
  if (is_new) {
    Extents{layout_, slot}.touch();
    request.may_overdraw.store(0);
    request.side.store(side);
    request.bytes.store(bytes);
    request.since_ns.store(waiting_since_ns_.load());
  }
  request.until_ns.store(until_ns);
  raise_to(layout_.header.memory_wanted_until_ns[static_cast<std::size_t>(side)], until_ns);
  if (is_new) {
    layout_.header.monitor_wakeup.notify();
  }
}

void SlotMemory::write_note(std::uint32_t slot, Part part, std::size_t bytes,
                            const std::function<void(std::span<std::byte>)>& write) {
  const Extents extents{layout_, slot};
  if (const std::span<std::byte> room = fixed_room(slot, part); bytes <= room.size()) {
    write(room);
    if (extents.has(part)) {
      extents.install(part, 0);
    }
    return;
  }
  peer_.fork_guard().require_same_process();
  require_within_budget(part, bytes);
  if (bytes > UINT32_MAX) {
    fail(ErrorCode::invalid_argument, "a note has at most ", UINT32_MAX, " bytes, not ", bytes);
  }
  if (Heap& heap = heap_of(part);
      heap.carve({&slot, 1}, bytes) == 0 && !heap.carve_or_grow({&slot, 1}, bytes, true)) {
    fail(ErrorCode::out_of_memory, "channel \"", peer_.segment().name(),
         "\" has no memory for a note of ", bytes, " bytes");
  }
  write({imports_.find({extents.staged(), bytes}).data, bytes});
  extents.install(part, bytes);
}

}  // namespace baton::detail

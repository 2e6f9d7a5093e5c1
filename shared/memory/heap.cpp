#include "shared/memory/heap.hpp"

#include <baton/support/fail.hpp>
#include <baton/support/scope_exit.hpp>

#include "shared/util/step.hpp"

namespace baton::detail {

namespace {

constexpr std::size_t least_host_chunk = std::size_t{256} << 10;

}  // namespace

std::size_t Heap::carve(Slots slots, std::size_t bytes) {
  bytes = padded(bytes);
  const std::lock_guard lock{mutex_};
  while (!pieces_.empty() && reap(pieces_.front())) {
    pieces_.pop_front();
  }
  return carve_from_chunks(slots, bytes, snug_limit(bytes * slots.size()));
}

bool Heap::carve_or_grow(Slots slots, std::size_t bytes, bool may_overdraw) {
  const Slots first = slots.first(1);
  bytes = padded(bytes);
  const std::lock_guard lock{mutex_};
  drop_closed_chunks();
  std::erase_if(pieces_, [this](const Piece& piece) { return reap(piece); });
  if (carve_from_chunks(first, bytes, snug_limit(bytes)) != 0) {
    return true;
  }
  try {
    if (grow(slots, bytes, may_overdraw)) {
      return true;
    }
  } catch (const Error&) {
    if (carve_from_chunks(first, bytes, SIZE_MAX) == 0) {
      throw;
    }
    return true;
  }
  return carve_from_chunks(first, bytes, SIZE_MAX) != 0;
}

std::size_t Heap::renew(Slots slots, std::size_t bytes, Instant now) {
  const std::lock_guard lock{mutex_};
  period_ += period_end_.due(now) ? 1 : 0;
  const Chunk* open = nullptr;
  std::size_t renewed = 0;
  for (; renewed < slots.size() && !pieces_.empty(); ++renewed) {
    const Piece piece = pieces_.front();
    if (piece.slot != slots[renewed] || piece.period != period_ || piece.bytes < bytes ||
        !Extents{layout_, piece.slot}.has_only_data({piece.place(), bytes})) {
      break;
    }
    // The claim has put the name back in use, so this check comes afterwards: see chunk_word.hpp.
    if (piece.chunk != open) {
      if (table_.word(piece.chunk->index) != piece.chunk->word) {
        break;
      }
      table_.note_carved(piece.chunk->index);
      open = piece.chunk;
    }
    pieces_.push_back(piece);
    pieces_.pop_front();
  }
  return renewed;
}

bool Heap::has_chunk_for(std::size_t bytes) {
  const std::lock_guard lock{mutex_};
  return !chunks_.empty() && chunks_.back()->word.bytes >= bytes;
}

std::size_t Heap::padded(std::size_t bytes) const {
  return round_up(bytes,
                  whole_chunks_ ? layout_.geometry.chunk_unit(kind_.side) : limits::slot_alignment);
}

bool Heap::reap(const Piece& piece) {
  const SlotWord word = states_.word(piece.slot);
  if (word.state == SlotState::free && (word == last_passed_ || fence_passed_(word))) {
    last_passed_ = word;
  } else {
    bool named = false;
    Extents{layout_, piece.slot}.for_each_place(
        [&, own = piece.place().pack()](std::uint64_t place) { named = named || place == own; });
    if (named) {
      return false;
    }
  }
  piece.chunk->free.give_back(piece.offset, piece.bytes);
  carved_bytes_ -= piece.bytes;
  return true;
}

std::size_t Heap::carve_from_chunks(Slots slots, std::size_t bytes, std::size_t largest_chunk) {
  std::size_t served = 0;
  for (const auto& chunk : chunks_) {
    if (served == slots.size() || chunk->word.bytes > (whole_chunks_ ? bytes : largest_chunk)) {
      break;
    }
    served += carve_from(*chunk, slots.subspan(served), bytes);
  }
  return served;
}

std::size_t Heap::carve_from(Chunk& chunk, Slots slots, std::size_t bytes) {
  std::size_t served = 0;
  for (const std::uint32_t slot : slots) {
    const auto offset = chunk.free.take(bytes);
    if (!offset) {
      break;
    }
    step("chunk.carve");
    Extents{layout_, slot}.stage({chunk.index, *offset});
    pieces_.push_back({&chunk, *offset, bytes, slot, period_});
    ++served;
  }
  if (served == 0) {
    return 0;
  }
  // Named first and checked afterwards: see chunk_word.hpp.
  if (!table_.is_still(chunk.index, chunk.word)) {
    for (; served != 0; --served, pieces_.pop_back()) {
      Extents{layout_, pieces_.back().slot}.unstage();
      chunk.free.give_back(pieces_.back().offset, bytes);
    }
    return 0;
  }
  table_.note_carved(chunk.index);
  carved_bytes_ += served * bytes;
  return served;
}

std::size_t Heap::snug_limit(std::size_t bytes) const {
  return 16 * std::max(carved_bytes_ + bytes, layout_.geometry.chunk_unit(kind_.side));
}

std::size_t Heap::usual_chunk_size(std::size_t bytes, std::size_t count) const {
  // As much again as is in use, so that few chunks are needed. But none takes more than an eighth
  // of the budget unless one item does, since a single small piece keeps its whole chunk.
  const std::size_t doubling = std::min(std::max({carved_bytes_, count * bytes, least_host_chunk}),
                                        table_.budget(kind_.side) / 8);
  // Items that grow a little at a time would otherwise need a new chunk each.
  const std::size_t roomy = round_up(bytes, std::max<std::size_t>(std::bit_floor(bytes) / 16, 1));
  return round_up(std::max(doubling / bytes * bytes, roomy),
                  layout_.geometry.chunk_unit(kind_.side));
}

bool Heap::grow(Slots slots, std::size_t bytes, bool may_overdraw) {
  const std::uint32_t slot = slots.front();
  const std::size_t least = round_up(bytes, layout_.geometry.chunk_unit(kind_.side));
  const Chunks::Totals totals = table_.totals(kind_.side);
  const std::size_t room = table_.room(kind_.side, totals, kind_.for_results, least);
  if (room < least && !may_overdraw) {
    return false;
  }
  // Chunks beyond the budget grow with the excess, or many kept items would use up the table.
  const std::size_t excess = totals.charged - std::min(totals.charged, table_.budget(kind_.side));
  const std::size_t usual = room < least
                                ? round_up(excess / 8, layout_.geometry.chunk_unit(kind_.side))
                                : std::min(usual_chunk_size(bytes, slots.size()), room);
  if (usual > least && !whole_chunks_) {
    try {
      if (add_chunk(slot, bytes, usual, room < least)) {
        return true;
      }
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) {
        throw;
      }
    }
  }
  return add_chunk(slot, bytes, least, may_overdraw);
}

bool Heap::add_chunk(std::uint32_t slot, std::size_t bytes, std::size_t chunk_bytes,
                     bool may_overdraw) {
  ChunkWord word = kind_.in(ChunkState::creating);
  word.bytes = chunk_bytes;
  const auto index = table_.claim(word);
  if (!index && may_overdraw) {
    fail(ErrorCode::out_of_memory, "all ", most_chunks, " chunks of memory are in use");
  }
  if (!index) {
    return false;
  }
  bool made = false;
  const ScopeExit end{[&] {
    table_.move(*index, word, made ? ChunkState::open : ChunkState::releasing);
    if (!made) {
      layout_.header.monitor_wakeup.notify();
    }
  }};
  // Charged first and checked afterwards, so that of two who race for the room, one sees the other.
  const auto others = table_.totals(kind_.side, [&](std::size_t chunk) { return chunk == *index; });
  if (!may_overdraw &&
      table_.room(kind_.side, others, kind_.for_results, chunk_bytes) < chunk_bytes) {
    return false;
  }
  // An earlier chunk of this heap may have had the same entry.
  drop_closed_chunks();
  imports_.create(*index);
  const auto place = std::ranges::upper_bound(chunks_, chunk_bytes, {},
                                              [](const auto& chunk) { return chunk->word.bytes; });
  Chunk& chunk = **chunks_.insert(
      place, std::make_unique<Chunk>(Chunk{*index, word, FreeRanges{chunk_bytes}}));
  // Carved before it opens, or the monitor might find it empty and retire it.
  made = carve_from(chunk, {&slot, 1}, bytes) != 0;
  chunk.word.state = ChunkState::open;
  return made;
}

void Heap::drop_closed_chunks() {
  std::erase_if(chunks_, [this](const auto& chunk) {
    if (table_.word(chunk->index) == chunk->word) {
      return false;
    }
    std::erase_if(pieces_, [&](const Piece& piece) {
      carved_bytes_ -= piece.chunk == chunk.get() ? piece.bytes : 0;
      return piece.chunk == chunk.get();
    });
    return true;
  });
}

}  // namespace baton::detail
